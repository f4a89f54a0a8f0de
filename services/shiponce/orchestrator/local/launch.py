"""How to start a command of an app's. It holds secrets, so it is stored only encrypted."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Launch:
    command: list[str]
    environment: dict[str, str] = field(repr=False)
    # If there are any, the command is bubblewrap's, and these are its options.
    sandbox_options: list[str] = field(default_factory=list, repr=False)

    @contextmanager
    def opened(self) -> Iterator[tuple[list[str], tuple[int, ...]]]:
        """The command line, and the descriptors to pass with it."""
        if not self.sandbox_options:
            yield self.command, ()
            return
        # Variables go through memory. On the command line any user could read them, and in bubblewrap's own
        # environment LD_PRELOAD would run the app's code outside the sandbox.
        with os.fdopen(os.memfd_create("options"), "w+b") as file:
            file.write(b"".join(os.fsencode(option) + b"\0" for option in self.sandbox_options))
            file.flush()
            file.seek(0)
            yield [self.command[0], "--args", str(file.fileno()), *self.command[1:]], (file.fileno(),)
