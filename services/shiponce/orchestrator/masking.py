"""Replaces the values of secret variables in text that arrives in pieces. This module does no I/O."""

from collections.abc import Iterable

from shiponce.v1.deployment_pb2 import Variable

MASK = "***"
# A shorter value occurs by chance in any log, and a reader could work it out from the words that were masked.
_MIN_SECRET_LENGTH = 4
# Each string to mask costs one search through all of the output, so the number of them is limited.
_MAX_SECRET_LINES = 2000


def secrets_of(variables: Iterable[Variable]) -> list[str]:
    """Returns the strings to mask: each secret value, and each separate line of it.

    The lines are needed because a program may print a multi-line value with other indentation or line endings.
    """
    values = [variable.value for variable in variables if not variable.unmasked]
    lines = {line.strip() for value in values for line in value.splitlines()}
    longest_lines = sorted(lines, key=len, reverse=True)[:_MAX_SECRET_LINES]
    # A trailing line ending is left unmasked, because masking it would join two lines of the log.
    whole_values = [value.rstrip("\r\n") for value in values]
    return [secret for secret in {*whole_values, *longest_lines} if len(secret) >= _MIN_SECRET_LENGTH]


class Masker:
    """Masks secrets in a stream of text, including a secret that is split between two pieces."""

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets
        # The end of the text so far. It is held back because it may be the start of a secret.
        self._pending = ""
        # How many characters at the start of `_pending` belong to a secret whose mask has been returned already.
        self._already_masked = 0

    def feed(self, text: str, final: bool = False) -> str:
        """Takes the next piece, and returns as much masked text as is safe to show. `final` holds nothing back.

        Secrets that overlap are replaced by a single mask.
        """
        text = self._pending + text
        safe_end = len(text)
        if not final:
            safe_end = min((_start_of_partial_match(text, secret) for secret in self._secrets), default=len(text))
        matches = sorted(match for secret in self._secrets for match in _matches(text, secret, safe_end))

        pieces = []
        position = self._already_masked
        for start, end in matches:
            if start >= position:
                pieces += [text[position:start], MASK]
            position = max(position, end)
        pieces.append(text[position:safe_end])

        self._pending = text[safe_end:]
        self._already_masked = max(0, position - safe_end)
        return "".join(pieces)


def _matches(text: str, secret: str, before: int) -> Iterable[tuple[int, int]]:
    """Yields the start and end of each occurrence of the secret that starts before the index `before`."""
    step = 1 + len(secret) // 256  # A larger step keeps a long, repetitive secret from taking quadratic time.
    start = text.find(secret)
    while 0 <= start < before:
        yield start, start + len(secret)
        start = text.find(secret, start + step)


def _start_of_partial_match(text: str, secret: str) -> int:
    """If the text ends with an incomplete copy of the secret, returns its index. Otherwise returns `len(text)`."""
    start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return len(text) if start < 0 else start
