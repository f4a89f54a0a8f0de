"""The error that stops a command, shown to its user without a traceback."""


class SetupError(Exception):
    """A setting, program or file is missing or wrong. The message says what to do."""
