"""Turns whatever a program writes into the lines of a log. No I/O."""

import codecs
import re
from collections import deque
from collections.abc import Iterable

from shiponce.orchestrator.masking import Masker, secrets_of
from shiponce.v1.deployment_pb2 import Variable

MAX_LINE_BYTES = 16 * 1024
MAX_LINES = 200_000
TAIL_LINES = 200
CUT = " [line cut at 16 KiB]"


class Output:
    """The same bytes give the same lines, however they are split into writes.

    Secrets are masked first, so that no cut exposes a part of one. A carriage return ends a line, so each state of a
    progress bar is one. Past `max_bytes` or `max_lines`, lines are held back, and `close` gives the last of them.
    """

    def __init__(
        self, variables: Iterable[Variable] = (), max_bytes: int = 16 << 20, max_lines: int = MAX_LINES
    ) -> None:
        self._secrets = secrets_of(variables)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._masker = Masker(self._secrets)
        self._unended = ""
        self._bytes_left, self._lines_left = max_bytes, max_lines
        self._tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._held_back = 0

    def feed(self, data: bytes) -> list[str]:
        return self._split(self._masker.feed(self._decoder.decode(data)))

    def flush(self) -> list[str]:
        """Call when a program ends: its last line may have no end."""
        lines = self._split(self._masker.feed(self._decoder.decode(b"", final=True), final=True))
        return lines + (self._split("\n") if self._unended.strip("\r") else [])

    def say(self, text: str) -> list[str]:
        """Lines of the platform's own, which may quote the app."""
        return self._within_limit(self.mask(text).splitlines() or [""])

    def close(self) -> list[str]:
        lines = self.flush()
        if left_out := self._held_back - len(self._tail):
            lines.append(f"[{left_out:,} lines left out]")
        return lines + [cut(line) for line in self._tail]

    def mask(self, text: str) -> str:
        """Makes a whole text, such as a failure's message, fit to store."""
        return Masker(self._secrets).feed(text.encode(errors="replace").decode(), final=True)

    def _split(self, text: str) -> list[str]:
        text = re.sub("\r+", "\r", self._unended + text)
        last_return = "\r" if text.endswith("\r") else ""  # A line feed may follow it.
        text = text.removesuffix("\r").replace("\r\n", "\n").replace("\n\r", "\n").removeprefix("\r")
        *lines, unended = text.replace("\r", "\n").split("\n")
        self._unended = unended[: MAX_LINE_BYTES + 1] + last_return
        return self._within_limit(lines)

    def _within_limit(self, lines: list[str]) -> list[str]:
        shown: list[str] = []
        while len(shown) < len(lines) and self._bytes_left > 0 and self._lines_left > 0:
            shown.append(cut(lines[len(shown)]))
            self._bytes_left -= len(shown[-1].encode()) + 1
            self._lines_left -= 1
        if rest := lines[len(shown) :]:
            if not self._held_back:
                shown.append("[The log is full, so output is cut here. The work goes on, and its end will be shown.]")
            self._held_back += len(rest)
            self._tail.extend(rest)
        return shown


def cut(line: str) -> str:
    encoded = line.encode()
    if len(encoded) <= MAX_LINE_BYTES:
        return line
    return encoded[: MAX_LINE_BYTES - len(CUT)].decode(errors="ignore") + CUT
