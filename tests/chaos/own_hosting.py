"""What the `command` back end deploys to: a folder that deploy.sh fills, and a web server in front of it."""

import shlex
from contextlib import contextmanager
from pathlib import Path

from shiponce.dev.service import is_listening
from tests.support.daemons import daemon

SCRIPT = Path(__file__).with_name("deploy.sh")
CADDYFILE = """{
    admin off
    persist_config off
    auto_https off
}
http://:PORT {
    bind 127.0.0.1
    root * www/{labels.1}
    @suspended file /suspended
    respond @suspended "This site is unavailable." 503
    file_server
}
"""


def settings(folder, sightings):
    command = shlex.join(["env", f"HOSTING={folder / 'www'}", f"SIGHTINGS={sightings}", "sh", str(SCRIPT)])
    steps = ("build", "release", "remove", "suspend", "preview", "remove_preview", "domains")
    commands = {f"{step}_command": command for step in steps}
    return {"backend": "command", "app_url": "http://{slug}.localhost", **commands}


@contextmanager
def serving(folder, address):
    (folder / "Caddyfile").write_text(CADDYFILE.replace("PORT", address.rpartition(":")[2]))
    with daemon(folder, "caddy", "run", is_ready=lambda: is_listening(address), env={"HOME": str(folder)}):
        yield
