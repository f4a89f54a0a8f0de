"""Makes the ids of deployments and keys."""

import secrets
import time


def new_id(prefix: str) -> str:
    """Ids start with the time, so they sort by age, and new rows share a few index pages, which stay in memory."""
    milliseconds = time.time_ns() // 1_000_000
    return f"{prefix}-{milliseconds:011x}{secrets.token_hex(7)}"
