"""The program in which Publish works out tree digests.

Its standard input is a socket, over which it is sent one open archive at a time, with the two unpacking limits. It
answers each with one line: the tree digest, or the reason why there is none. It exits when the socket
closes.
"""

import os
import resource
import signal
import socket
import sys

from shiponce.sources.archives import BadArchive
from shiponce.sources.tree import Limits
from shiponce.sources.tree_digest import tree_digest

# The unpacking limits are not enough, because zipfile and tarfile read some headers whole, however large they are.
MAX_MEMORY_BYTES = 256 << 20
MAX_SECONDS = 30


def main() -> None:
    if sys.platform == "linux":  # macOS does not limit a process's memory.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    publish = socket.socket(fileno=sys.stdin.fileno())
    while True:
        message, descriptors, _, _ = socket.recv_fds(publish, bufsize=100, maxfds=1)
        if not descriptors:
            return
        limits = Limits(*map(int, message.split()))
        # Publish kills this process when its time is up. The alarm ends it even if Publish has been killed.
        signal.alarm(MAX_SECONDS)
        publish.sendall(f"{_answer(descriptors[0], limits)}\n".encode(errors="replace"))
        signal.alarm(0)


def _answer(descriptor: int, limits: Limits) -> str:
    try:
        with os.fdopen(descriptor, "rb") as archive:
            return tree_digest(archive, limits)
    except BadArchive as error:
        return str(error)
    except MemoryError:
        return f"Reading the archive takes more than {MAX_MEMORY_BYTES >> 20} MiB of memory."
    except Exception as error:
        return f"Reading the archive failed with {error!r:.300}"


if __name__ == "__main__":
    main()
