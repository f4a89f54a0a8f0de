"""Keeps a capability that a service manager grants, such as that to listen on port 80, from child processes."""

import ctypes
import sys

_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4


def keep_from_children() -> None:
    """Empties the ambient set, which programs inherit. This process keeps its capabilities. See capabilities(7).

    Builds and apps must not have them, and bubblewrap refuses to start with any. Each thread has a set of its own, so
    call this before any thread is started.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_CAP_AMBIENT, *map(ctypes.c_ulong, (_PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)))
