"""Describes how to start one of an app's commands."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Launch:
    """A command with its environment. It contains secrets, so it must only be stored encrypted."""

    command: list[str]
    environment: dict[str, str] = field(repr=False)
    # If this is not empty, `command` starts with bubblewrap, and these are bubblewrap's options.
    sandbox_options: list[str] = field(default_factory=list, repr=False)

    @contextmanager
    def opened(self) -> Iterator[tuple[list[str], tuple[int, ...]]]:
        """Yields the command line, and the file descriptors that the new process must inherit."""
        if not self.sandbox_options:
            yield self.command, ()
            return
        # The options contain the app's variables, so they are passed in an in-memory file. On the command line any user
        # could read them, and in bubblewrap's environment LD_PRELOAD would run the app's code outside the sandbox.
        with os.fdopen(os.memfd_create("options"), "w+b") as file:
            file.write(b"".join(os.fsencode(option) + b"\0" for option in self.sandbox_options))
            file.flush()
            file.seek(0)
            yield [self.command[0], "--args", str(file.fileno()), *self.command[1:]], (file.fileno(),)
