"""What must be the same for a part of the cache to be used again. Everything here blocks.

A key maps the name of each such thing to its digest, so that the log can say which of them has changed.
"""

import hashlib
import hmac
import json
from collections.abc import Mapping, Sequence

from shiponce.orchestrator import cache_inputs, detect
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.toolchains.provider import Provided

Key = dict[str, str]


def of_install(source: Source, plan: detect.BuildPlan) -> Key:
    commands = [[command.text, command.creates] for command in plan.install]
    inputs = (path for command in plan.install for path in command.inputs)
    return {**cache_inputs.of_files(source, inputs), "the install command": _digest([commands, dict(plan.environment)])}


def of_environment(
    toolchains: Sequence[Provided], host: object, variables: Mapping[str, str], settings: OrchestratorSettings
) -> Key:
    """Every variable counts, since an install script or a bundler may read any of them and store what it read."""
    # A plain digest would let whoever can read the data folder test guesses at a secret.
    secret = [*settings.secret_key, settings.orchestrator_token][0].encode()

    def signed(value: object) -> str:
        return hmac.new(secret, json.dumps(["build cache", value]).encode(), "sha256").hexdigest()

    return {
        **{f"the version of {each.name}": _digest([each.version, each.fetched_id]) for each in toolchains},
        "the platform's configuration": signed(host),
        **{f"the variable {name}": signed([name, value]) for name, value in variables.items()},
    }


def difference(old: Key, new: Key) -> str:
    """Returns the end of a sentence that says what has changed, or an empty string if nothing has."""
    names = [name[:200] for name in {**new, **old} if old.get(name) != new.get(name)]
    shown = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    return f"{shown} {'has' if len(names) == 1 else 'have'} changed" if names else ""


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
