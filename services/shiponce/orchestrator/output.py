"""Turns the bytes that a program writes into masked log lines of limited size. This module does no I/O."""

import codecs
import re
from collections import deque
from collections.abc import Iterable

from shiponce.orchestrator.masking import Masker, secrets_of
from shiponce.v1.deployment_pb2 import Variable

MAX_LINE_BYTES = 16 * 1024
MAX_LINES = 200_000
TAIL_LINES = 200
TRUNCATION_MARK = " [line cut at 16 KiB]"


class Output:
    """Converts one program's output to log lines. The lines do not depend on how the bytes were split into writes.

    Secrets are masked before long lines are truncated, so that truncation cannot expose a part of a secret. A carriage
    return ends a line, so each update of a progress bar becomes a line of its own. Once `max_bytes` or `max_lines` is
    reached, further lines are withheld, and `close` returns the last TAIL_LINES of them.
    """

    def __init__(
        self, variables: Iterable[Variable] = (), max_bytes: int = 16 << 20, max_lines: int = MAX_LINES
    ) -> None:
        self._secrets = secrets_of(variables)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._masker = Masker(self._secrets)
        self._incomplete_line = ""
        self._bytes_left, self._lines_left = max_bytes, max_lines
        self._tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._withheld_count = 0

    def feed(self, data: bytes) -> list[str]:
        """Takes the next bytes of output, and returns the lines that they complete."""
        return self._split_lines(self._masker.feed(self._decoder.decode(data)))

    def flush(self) -> list[str]:
        """Returns what is still buffered. Call it when a program exits, since its last line may lack a line ending."""
        lines = self._split_lines(self._masker.feed(self._decoder.decode(b"", final=True), final=True))
        return lines + (self._split_lines("\n") if self._incomplete_line.strip("\r") else [])

    def say(self, text: str) -> list[str]:
        """Returns the log lines for a message from the platform. It is masked, because it may quote the app."""
        return self._apply_limits(self.mask(text).splitlines() or [""])

    def close(self) -> list[str]:
        """Returns the final lines of the log, including the last of those that were withheld."""
        lines = self.flush()
        if left_out := self._withheld_count - len(self._tail):
            lines.append(f"[{left_out:,} lines left out]")
        return lines + [truncate_line(line) for line in self._tail]

    def mask(self, text: str) -> str:
        """Masks a complete text, such as a failure message, and replaces characters that UTF-8 cannot encode."""
        return Masker(self._secrets).feed(text.encode(errors="replace").decode(), final=True)

    def _split_lines(self, text: str) -> list[str]:
        text = re.sub("\r+", "\r", self._incomplete_line + text)
        # A final carriage return is kept for the next call, because it may be the first half of a CRLF.
        last_return = "\r" if text.endswith("\r") else ""
        text = text.removesuffix("\r").replace("\r\n", "\n").replace("\n\r", "\n").removeprefix("\r")
        *lines, incomplete_line = text.replace("\r", "\n").split("\n")
        self._incomplete_line = incomplete_line[: MAX_LINE_BYTES + 1] + last_return
        return self._apply_limits(lines)

    def _apply_limits(self, lines: list[str]) -> list[str]:
        shown: list[str] = []
        while len(shown) < len(lines) and self._bytes_left > 0 and self._lines_left > 0:
            shown.append(truncate_line(lines[len(shown)]))
            self._bytes_left -= len(shown[-1].encode()) + 1
            self._lines_left -= 1
        if rest := lines[len(shown) :]:
            if not self._withheld_count:
                shown.append("[The log is full, so output is cut here. The work goes on, and its end will be shown.]")
            self._withheld_count += len(rest)
            self._tail.extend(rest)
        return shown


def truncate_line(line: str) -> str:
    """Truncates a line to MAX_LINE_BYTES, and marks it if anything was removed."""
    encoded = line.encode()
    if len(encoded) <= MAX_LINE_BYTES:
        return line
    return encoded[: MAX_LINE_BYTES - len(TRUNCATION_MARK)].decode(errors="ignore") + TRUNCATION_MARK
