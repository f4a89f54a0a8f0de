"""Exit codes. Scripts depend on them, so they never change."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    APP_FAULT = 3
    PLATFORM_FAULT = 4
    CANCELLED = 5
    NOT_LIVE = 6
    UNREACHABLE = 7
    INTERRUPTED = 130
    PIPE_CLOSED = 141
