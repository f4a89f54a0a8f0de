"""The whole product as real processes, each from the version of shiponce that the test names."""

import json
import subprocess

from tests.support.stack import Stack


class VersionedStack(Stack):
    """An orchestrator and one Publish replica. `publish` and `orchestrator` are the environments that they run from."""

    def __init__(self, folder, database, *, publish, orchestrator, **settings):
        super().__init__(folder, database, **settings)
        self._environments = {"publish": publish, "orchestrator": orchestrator}

    def add(self, role, *arguments, **settings):
        service = super().add(role, *arguments, **settings)
        service.command = self._environments[role].shiponce("serve", role)
        return service

    def upgrade(self, installation):
        """Stops both services, upgrades the installation that they run from, and starts them again."""
        for service in reversed(self.services):
            service.stop()
        installation.upgrade()
        for service in self.services:
            service.launch()
        for service in self.services:
            service.wait_until_ready()

    def json_from_cli(self, version, *arguments, exit_code=0, **settings):
        """Runs a client command with --json, from the environment `version`, and returns the last object printed."""
        result = run(version.shiponce(*arguments, "--json"), self.environment(**settings))
        assert result.returncode == exit_code, result.stdout + result.stderr
        return last_json_object(result.stdout)


def run(command, variables):
    return subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def last_json_object(output):
    """An object may span lines, but only its own opening brace starts a line."""
    return json.loads(output[output.rfind("\n{") + 1 :])
