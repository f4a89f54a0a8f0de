"""Reads a release step's output from its pod, and masks it.

The app's image has no program of ours that could number the lines. So each read starts from the first byte, and skips
the lines that the caller has had.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress

from shiponce.orchestrator.kubernetes import pod_status
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, Namespace, Object
from shiponce.orchestrator.kubernetes.attachment import Cursor
from shiponce.orchestrator.output import TAIL_LINES, Output
from shiponce.v1.deployment_pb2 import Variable

# A node starts a new log file at 10 MiB by default, and serves only the newest. Lines can be counted only before that.
_MAX_BYTES = 4 << 20
_MAX_BATCH_LINES = 50  # Even the longest lines then fit in one gRPC message.
_LAST_READ_ATTEMPTS, _LAST_READ_SECONDS = 3, 20
_LOST_NOTICE = "[The rest of the release step's output is lost: its node no longer serves it.]"
_ROTATED_NOTICE = "[Some output is lost to the node's log rotation. The last lines that the node has follow.]"


class ReleaseStepLog:
    """Reads a release step's output, and advances the caller's cursor."""

    def __init__(self, namespace: Namespace, cursor: Cursor, variables: Sequence[Variable], max_bytes: int) -> None:
        self._namespace, self._cursor, self._variables = namespace, cursor, variables
        self._max_bytes = min(max_bytes, _MAX_BYTES)

    async def read(self, pod: Object | None, is_last: bool, until: float) -> AsyncGenerator[list[str], None]:
        """Yields batches of new lines. A running step is followed until it ends, or until the Unix time `until`.

        With `is_last`, it reads what there is, and marks in the cursor that the output is complete. It never raises
        for a node that does not answer, because that must not keep a release from ending.
        """
        if self._cursor.stage:
            return
        if not is_last:
            if pod and "running" in pod_status.state(pod, "app"):
                with suppress(ClusterUnavailable, TimeoutError):
                    async with aclosing(self._new_lines(pod, until, is_last)) as batches:
                        async for lines in batches:
                            yield lines
            return
        is_complete = bool(pod and not pod_status.has_run(pod))
        for attempt in range(_LAST_READ_ATTEMPTS if pod and not is_complete else 0):
            assert pod
            await asyncio.sleep(attempt)
            with suppress(ClusterUnavailable, TimeoutError):
                async with aclosing(self._new_lines(pod, time.time() + _LAST_READ_SECONDS, is_last)) as batches:
                    async for lines in batches:
                        yield lines
                is_complete = True
                break
        self._cursor.stage = 1
        if not is_complete:
            yield [_LOST_NOTICE]

    async def _new_lines(self, pod: Object, until: float, is_last: bool) -> AsyncGenerator[list[str], None]:
        output, count, tail = Output(self._variables, self._max_bytes), 0, deque[str](maxlen=TAIL_LINES)
        log = self._namespace.log(pod["metadata"]["name"], container="app", follow="false" if is_last else "true")
        async with aclosing(log):
            while True:
                if (seconds_left := until - time.time()) <= 0:
                    raise TimeoutError
                async with asyncio.timeout(seconds_left):
                    data = await anext(log, None)
                # An unfinished line is held back until the last read, because more of it may follow.
                lines = output.feed(data) if data is not None else output.close() if is_last else []
                new, count = lines[max(0, self._cursor.line - count) :], count + len(lines)
                for start in range(0, len(new), _MAX_BATCH_LINES):
                    self._cursor.line += len(batch := new[start : start + _MAX_BATCH_LINES])
                    yield batch
                tail.extend(lines)
                if data is None:
                    break
        if is_last and count < self._cursor.line:
            # The node has started a new file, so all of its lines were skipped although the caller has not had them.
            lines = [_ROTATED_NOTICE, *tail]
            for start in range(0, len(lines), _MAX_BATCH_LINES):
                yield lines[start : start + _MAX_BATCH_LINES]
