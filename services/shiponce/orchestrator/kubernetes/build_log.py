"""Reads a build pod's log from a cursor. The builder numbers its lines, which shows what a node's rotation lost."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from shiponce.orchestrator.kubernetes import verdicts
from shiponce.orchestrator.kubernetes.api import Namespace, Object, Unavailable
from shiponce.orchestrator.kubernetes.attachment import Cursor
from shiponce.orchestrator.kubernetes.builder import MAX_FRAME_BYTES, STAGES, from_frame
from shiponce.orchestrator.output import MAX_LINE_BYTES, MAX_LINES, TAIL_LINES, cut

_TRIES = 5  # A node that cannot be reached must not keep a finished build from its outcome.
_LINE_COST = 16  # In bytes, so that empty lines fill a log too.
_GONE = "[The rest of this output is lost: its node no longer serves it.]"
_FULL = "[The log is full, so the rest of this output is left out.]"


class BuildLog:
    def __init__(self, namespace: Namespace, cursor: Cursor, max_bytes: int) -> None:
        self._namespace, self._cursor = namespace, cursor
        # More than the builder ever writes. The app's code can go around it, to the pod's own output.
        self._max_bytes = max_bytes + (TAIL_LINES + 2) * MAX_LINE_BYTES + _LINE_COST * MAX_LINES
        self._failures = 0

    def is_read(self, pod: Object | None) -> bool:
        """Whether all has been read of the containers that have ended."""
        stage = self._cursor.stage
        return not pod or stage >= len(STAGES) or verdicts.exit_code(pod, STAGES[stage]) is None

    async def read(self, pod: Object | None, has_ended: bool) -> AsyncGenerator[list[str], None]:
        """Moves the cursor past each batch as it gives it. Follows a running container until it ends or is idle."""
        cursor = self._cursor
        if not pod and has_ended and cursor.stage < len(STAGES):
            cursor.stage, cursor.line, cursor.size = len(STAGES), 0, 0
            yield [_GONE]
        while pod and cursor.stage < len(STAGES):
            stage = STAGES[cursor.stage]
            state = verdicts.state(pod, stage)
            if not ("terminated" in state or ("running" in state and not has_ended)):
                return
            total, last = verdicts.result_of(pod, stage).lines, []
            try:
                if not (0 < total <= cursor.line or self._is_full()):
                    async with aclosing(self._batches(pod["metadata"]["name"], stage)) as batches:
                        async for lines in batches:
                            yield lines
            except Unavailable:
                self._failures += "terminated" in state
                if self._failures < _TRIES:
                    return
                last = [_GONE]
            if "terminated" not in state:
                return
            if not (last or self._is_full()):
                last = self._lost(total + 1)
            cursor.stage, cursor.line, cursor.size = cursor.stage + 1, 0, 0
            if last:
                yield last

    async def _batches(self, pod: str, stage: str) -> AsyncGenerator[list[str], None]:
        unended = b""
        async with aclosing(self._namespace.log(pod, container=stage, follow="true")) as stream:
            async for data in stream:
                *frames, unended = (unended + data).split(b"\n")
                unended, lines = unended[:MAX_FRAME_BYTES], []
                for number, text in filter(None, map(from_frame, frames)):
                    if number > self._cursor.line:
                        new = [*self._lost(number), cut(text)]
                        lines += new
                        self._cursor.line = number
                        self._cursor.size += sum(len(line.encode()) + _LINE_COST for line in new)
                        if self._is_full():
                            yield [*lines, _FULL]
                            return
                if lines:
                    yield lines

    def _is_full(self) -> bool:
        return self._cursor.size > self._max_bytes

    def _lost(self, next_number: int) -> list[str]:
        count = next_number - self._cursor.line - 1
        return [f"[{count:,} {'line' if count == 1 else 'lines'} lost to the node's log rotation]"] if count > 0 else []
