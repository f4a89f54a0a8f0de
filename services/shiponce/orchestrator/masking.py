"""Hides the values of variables in text that arrives in pieces. No I/O."""

from collections.abc import Iterable

from shiponce.v1.deployment_pb2 import Variable

MASK = "***"
_SHORTEST = 4  # Anything shorter is all over any log, and masking it would give it away.
_MAX_SINGLE_LINES = 2000  # Each costs a pass over all output.


def secrets_of(variables: Iterable[Variable]) -> list[str]:
    """Each value, and each line of it, since tools indent lines and change their ends."""
    values = [variable.value for variable in variables if not variable.unmasked]
    lines = [line.strip() for value in values for line in value.splitlines()]
    lines = sorted({line for line in lines if len(line) >= _SHORTEST}, key=len, reverse=True)[:_MAX_SINGLE_LINES]
    # A final line end is no secret, and masking it would join two lines of the log.
    return list({*(value.rstrip("\r\n") for value in values if len(value.rstrip("\r\n")) >= _SHORTEST), *lines})


class Masker:
    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets
        self._held = ""  # May be the start of a secret.
        self._covered = 0  # How much of that a mask already stands for.

    def feed(self, text: str, final: bool = False) -> str:
        """Returns as much as is known to be safe. Secrets that overlap become one mask."""
        text = self._held + text
        safe = len(text) if final else min((_unfinished(text, secret) for secret in self._secrets), default=len(text))
        pieces, position = [], self._covered
        for start, end in sorted(span for secret in self._secrets for span in _spans(text, secret, safe)):
            if start >= position:
                pieces += [text[position:start], MASK]
            position = max(position, end)
        pieces.append(text[position:safe])
        self._held, self._covered = text[safe:], max(0, position - safe)
        return "".join(pieces)


def _spans(text: str, secret: str, before: int) -> Iterable[tuple[int, int]]:
    step = 1 + len(secret) // 256  # Keeps a long, repetitive secret from taking quadratic time.
    start = text.find(secret)
    while 0 <= start < before:
        yield start, start + len(secret)
        start = text.find(secret, start + step)


def _unfinished(text: str, secret: str) -> int:
    """Where the text's end begins to spell the secret, or the text's length."""
    start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return len(text) if start < 0 else start
