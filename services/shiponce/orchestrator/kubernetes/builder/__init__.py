"""The program that a build's pod runs, and the formats in which it and the orchestrator exchange data.

Stored Kubernetes Jobs start this package by name, and the builder's image may be of another version than the
orchestrator. Neither the package nor the fields of these classes may be renamed.
"""

import json
import re
from dataclasses import asdict, dataclass
from typing import Self

STAGES = ("fetch", "build", "push")
RESULT_FILE = "/dev/termination-log"  # The node copies it into the pod's status, up to MAX_RESULT_BYTES.
MAX_RESULT_BYTES = 4096
MAX_FRAME_BYTES = 32 << 10  # A frame is one numbered log line. See `to_frame`.
# These are the only fields of a StageResult that an orchestrator of the earlier version accepts. See `to_json`.
_RELEASED_FIELDS = ("lines", "message", "apps_fault", "health_path", "image")
_NEWER_FIELDS_PREFIX = "\x1e"


@dataclass(frozen=True)
class BuildSpec:
    """Tells the builder what to build. The app's code can read it, so it must hold no secret."""

    source_store: str
    digest: str  # The digest of the source's archive in `source_store`.
    runtime_image: str
    image: str  # The name under which the new image is pushed.
    insecure_registry: bool
    timeout_seconds: float
    max_log_bytes: int
    max_unpacked_bytes: int
    max_unpacked_entries: int

    def to_json(self) -> str:
        return json.dumps(asdict(self))


@dataclass
class StageResult:
    """What a stage reports to the orchestrator when it ends, through RESULT_FILE."""

    lines: int = 0  # The number of log lines that the stage wrote.
    message: str = ""  # Why the stage failed, or empty if it succeeded.
    apps_fault: bool = False  # True if the app caused the failure, and False if the platform did.
    health_path: str = ""  # The `fetch` stage sets this.
    image: str = ""  # The `push` stage sets this to the image's name with its digest.
    port: int = 0  # From `fetch`, the port in shiponce.toml. From `push`, the one that the image exposes.
    runs_in_shell: bool = True  # The `push` stage clears this if no `sh -c` starts the server.
    release_command: str = ""  # The `fetch` stage sets this to the app's release step.

    def to_json(self) -> str:
        fields = asdict(self)
        # During an upgrade, an orchestrator of the earlier version may read this. It discards a result that has a field
        # which it does not know, but ignores the message of a stage that succeeded. So after a success, the newer
        # fields are sent as JSON inside the message.
        newer = {name: fields.pop(name) for name in list(fields) if name not in _RELEASED_FIELDS}
        fields["message"] = self.message or _NEWER_FIELDS_PREFIX + json.dumps(newer)
        return json.dumps(fields, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Returns an empty result unless the text is well formed, because the app's code could have written it."""
        try:
            fields = json.loads(text)
            if fields.get("message", "").startswith(_NEWER_FIELDS_PREFIX):
                newer = json.loads(fields.pop("message").removeprefix(_NEWER_FIELDS_PREFIX))
                fields |= {name: value for name, value in newer.items() if name in cls.__dataclass_fields__}
            result = cls(**fields)
            result.message.encode()  # This raises for a lone surrogate, which could not be stored.
        except (ValueError, TypeError, AttributeError, RecursionError):
            return cls()
        has_right_types = all(type(value) is type(getattr(cls, key)) for key, value in vars(result).items())
        return result if has_right_types else cls()


# These are the names that the two classes have in the earlier version. They must stay importable.
Order = BuildSpec
Result = StageResult


def to_frame(number: int, line: str) -> bytes:
    """Encodes a log line with its number, so that the reader can resume after it and notice missing lines."""
    return f"\x1e{number} {line}\n".encode()


def from_frame(frame: bytes) -> tuple[int, str] | None:
    """Returns a frame's number and text, or None if it is no frame, such as a line that log rotation cut in two."""
    found = re.fullmatch(rb"\x1e(\d{1,9}) (.*)", frame, re.DOTALL)
    return (int(found[1]), found[2].decode(errors="replace")) if found else None
