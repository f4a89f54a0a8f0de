"""The exit codes of the `shiponce` command."""

from enum import IntEnum


class ExitCode(IntEnum):
    """How a command ended. Scripts depend on these numbers, so they must never change."""

    OK = 0
    ERROR = 1  # The request or its token is wrong. Finding another deployment running is not an error.
    USAGE = 2  # An argument, a setting or the source is not valid.
    APP_FAULT = 3  # The build failed, or the app did not become healthy.
    PLATFORM_FAULT = 4  # The deployment failed, and the app is not the cause.
    CANCELLED = 5
    NOT_LIVE = 6  # Another deployment ran, and it does not include the caller's change.
    UNREACHABLE = 7  # The service did not answer or had an internal error, so the outcome is unknown.
    RELEASE_STEP_CUT_OFF = 8  # A migration may be half done, so a script must not try again.
    INTERRUPTED = 130
    PIPE_CLOSED = 141
