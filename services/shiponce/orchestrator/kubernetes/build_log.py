"""Reads a build pod's log from a cursor. The builder numbers its lines, which shows what a node's rotation lost."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from shiponce.orchestrator.kubernetes import verdicts
from shiponce.orchestrator.kubernetes.api import Namespace, Object, Unavailable
from shiponce.orchestrator.kubernetes.attachment import Cursor
from shiponce.orchestrator.kubernetes.builder import MAX_FRAME_BYTES, STAGES, from_frame
from shiponce.orchestrator.output import cut

_TRIES = 5  # A node that cannot be reached must not keep a finished build from its outcome.
_GONE = "[The rest of this output is lost: its node no longer serves it.]"


class BuildLog:
    def __init__(self, namespace: Namespace, cursor: Cursor) -> None:
        self._namespace, self._cursor = namespace, cursor
        self._failures = 0

    def is_read(self, pod: Object | None) -> bool:
        """Whether all has been read of the containers that have ended."""
        stage = self._cursor.stage
        return not pod or stage >= len(STAGES) or verdicts.exit_code(pod, STAGES[stage]) is None

    async def read(self, pod: Object | None, has_ended: bool) -> AsyncGenerator[list[str], None]:
        """Moves the cursor past each batch as it gives it. Follows a running container until it ends or is idle."""
        cursor = self._cursor
        if not pod and has_ended and cursor.stage < len(STAGES):
            cursor.stage, cursor.line = len(STAGES), 0
            yield [_GONE]
        while pod and cursor.stage < len(STAGES):
            stage = STAGES[cursor.stage]
            state = verdicts.state(pod, stage)
            if not ("terminated" in state or ("running" in state and not has_ended)):
                return
            total, last = verdicts.result_of(pod, stage).lines, []
            try:
                if not 0 < total <= cursor.line:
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
            last = last or self._lost(total + 1)
            cursor.stage, cursor.line = cursor.stage + 1, 0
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
                        lines += [*self._lost(number), cut(text)]
                        self._cursor.line = number
                if lines:
                    yield lines

    def _lost(self, next_number: int) -> list[str]:
        count = next_number - self._cursor.line - 1
        return [f"[{count:,} {'line' if count == 1 else 'lines'} lost to the node's log rotation]"] if count > 0 else []
