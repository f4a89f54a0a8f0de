"""The program that a build's pod runs, and what it and the orchestrator say to each other."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Self

STAGES = ("fetch", "build", "push")
RESULT_FILE = "/dev/termination-log"  # The node copies it into the pod's status, up to 4 KiB.
MAX_FRAME_BYTES = 32 << 10


@dataclass(frozen=True)
class Order:
    """What to build. The app's code can read it, so it holds no secret."""

    source_store: str
    digest: str
    runtime_image: str
    image: str
    insecure_registry: bool
    timeout_seconds: float
    max_log_bytes: int
    max_unpacked_bytes: int
    max_unpacked_entries: int

    def to_json(self) -> str:
        return json.dumps(asdict(self))


@dataclass
class Result:
    lines: int = 0
    message: str = ""  # Why the stage failed.
    apps_fault: bool = False
    health_path: str = ""  # From `fetch`.
    image: str = ""  # From `push`, by digest.

    def to_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Empty unless it is well formed: the app's code could have written it."""
        try:
            result = cls(**json.loads(text))
            result.message.encode()
        except (ValueError, TypeError, AttributeError, RecursionError):
            return cls()
        return result if all(type(value) is type(getattr(cls, key)) for key, value in vars(result).items()) else cls()


def to_frame(number: int, line: str) -> bytes:
    return f"\x1e{number} {line}\n".encode()


def from_frame(frame: bytes) -> tuple[int, str] | None:
    """None for anything else, such as the part of a line that rotation left."""
    found = re.fullmatch(rb"\x1e(\d{1,9}) (.*)", frame, re.DOTALL)
    return (int(found[1]), found[2].decode(errors="replace")) if found else None
