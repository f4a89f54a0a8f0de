"""How long to wait between retries."""

import random
from collections.abc import Iterator

RETRY_SECONDS = 1.0


def backoff(longest: float = RETRY_SECONDS, first: float = 0.01) -> Iterator[float]:
    """The seconds to wait before each retry. They double, and vary at random so that callers do not retry together."""
    seconds = first
    while True:
        yield random.uniform(seconds / 2, seconds)
        seconds = min(seconds * 2, longest)
