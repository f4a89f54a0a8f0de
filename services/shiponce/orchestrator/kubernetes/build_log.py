"""Reads a build pod's log from a cursor. The builder numbers its lines, so those lost to log rotation are noticed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from shiponce.orchestrator.kubernetes import pod_status
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, Namespace, Object
from shiponce.orchestrator.kubernetes.attachment import Cursor
from shiponce.orchestrator.kubernetes.builder import MAX_FRAME_BYTES, STAGES, from_frame
from shiponce.orchestrator.output import MAX_LINE_BYTES, MAX_LINES, TAIL_LINES, truncate_line

# After this many failed reads the log is given up, so that an unreachable node cannot keep a build from ending.
_MAX_READ_FAILURES = 5
_LINE_OVERHEAD_BYTES = 16  # This is added to each line's size, so that empty lines also count towards the limit.
_LOG_LOST_NOTICE = "[The rest of this output is lost: its node no longer serves it.]"
_LOG_FULL_NOTICE = "[The log is full, so the rest of this output is left out.]"


class BuildLog:
    """Reads the logs of a build's containers in order, and advances the caller's cursor."""

    def __init__(self, namespace: Namespace, cursor: Cursor, max_bytes: int) -> None:
        self._namespace, self._cursor = namespace, cursor
        # The app's code can bypass the builder's limit by writing to the container's output directly, so the log is
        # limited here as well. The added margin keeps this from cutting a log that the builder has already limited.
        self._max_bytes = max_bytes + (TAIL_LINES + 2) * MAX_LINE_BYTES + _LINE_OVERHEAD_BYTES * MAX_LINES
        self._failures = 0

    def is_read(self, pod: Object | None) -> bool:
        """Returns whether the logs of all containers that have ended were read completely."""
        stage = self._cursor.stage
        return not pod or stage >= len(STAGES) or pod_status.exit_code(pod, STAGES[stage]) is None

    async def read(self, pod: Object | None, has_ended: bool) -> AsyncGenerator[list[str], None]:
        """Yields batches of lines, and moves the cursor past each batch before yielding it.

        A running container is followed until it ends or its stream times out. `has_ended` says that the work has an
        outcome, in which case a container that still runs is not followed.
        """
        cursor = self._cursor
        if not pod and has_ended and cursor.stage < len(STAGES):
            cursor.stage, cursor.line, cursor.size = len(STAGES), 0, 0
            yield [_LOG_LOST_NOTICE]
        while pod and cursor.stage < len(STAGES):
            stage = STAGES[cursor.stage]
            state = pod_status.state(pod, stage)
            if not ("terminated" in state or ("running" in state and not has_ended)):
                return
            total_lines = pod_status.result_of(pod, stage).lines  # This is zero until the container has ended.
            has_read_all = 0 < total_lines <= cursor.line
            closing_lines = []
            try:
                if not has_read_all and not self._is_full():
                    async with aclosing(self._batches(pod["metadata"]["name"], stage)) as batches:
                        async for lines in batches:
                            yield lines
            except ClusterUnavailable:
                if "terminated" in state:
                    self._failures += 1
                if self._failures < _MAX_READ_FAILURES:
                    return
                closing_lines = [_LOG_LOST_NOTICE]
            if "terminated" not in state:
                return
            if not closing_lines and not self._is_full():
                closing_lines = self._lost(total_lines + 1)
            cursor.stage, cursor.line, cursor.size = cursor.stage + 1, 0, 0
            if closing_lines:
                yield closing_lines

    async def _batches(self, pod: str, stage: str) -> AsyncGenerator[list[str], None]:
        incomplete_line = b""
        async with aclosing(self._namespace.log(pod, container=stage, follow="true")) as stream:
            async for data in stream:
                *frames, incomplete_line = (incomplete_line + data).split(b"\n")
                incomplete_line, lines = incomplete_line[:MAX_FRAME_BYTES], []
                for number, text in filter(None, map(from_frame, frames)):
                    if number > self._cursor.line:
                        new = [*self._lost(number), truncate_line(text)]
                        lines += new
                        self._cursor.line = number
                        self._cursor.size += sum(len(line.encode()) + _LINE_OVERHEAD_BYTES for line in new)
                        if self._is_full():
                            yield [*lines, _LOG_FULL_NOTICE]
                            return
                if lines:
                    yield lines

    def _is_full(self) -> bool:
        return self._cursor.size > self._max_bytes

    def _lost(self, next_number: int) -> list[str]:
        """Returns a notice for the log if lines are missing between the cursor and line `next_number`."""
        count = next_number - self._cursor.line - 1
        return [f"[{count:,} {'line' if count == 1 else 'lines'} lost to the node's log rotation]"] if count > 0 else []
