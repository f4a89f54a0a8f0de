"""A node that has rotated a release step's log serves only the newest file."""

import math

import pytest

from shiponce.orchestrator.kubernetes.attachment import Cursor
from shiponce.orchestrator.kubernetes.release_step_log import _ROTATED_NOTICE, ReleaseStepLog
from tests.unit.kubernetes.test_app_output import Logs

POD = {"metadata": {"name": "pod"}, "status": {"containerStatuses": [{"name": "app", "state": {"terminated": {}}}]}}
LINES = [*map(str, range(299)), "the error"]


@pytest.mark.parametrize(("shown", "rest"), [(299, ["the error"]), (300, []), (5000, [_ROTATED_NOTICE, *LINES[-200:]])])
async def test_the_end_of_the_output_is_shown(shown, rest):
    log = ReleaseStepLog(Logs("\n".join(LINES).encode()), Cursor(line=shown), [], 1 << 20)
    assert [line async for batch in log.read(POD, is_last=True, until=math.inf) for line in batch] == rest
