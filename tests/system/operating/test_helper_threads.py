"""The scheduling policies of a real replica's threads."""

import os

import psutil
import pytest

from shiponce.dev.service import is_healthy
from tests.support.ports import free_address


@pytest.mark.parametrize(
    ("prefix", "loop_policy", "helper_policy"),
    [([], os.SCHED_OTHER, os.SCHED_BATCH), (["chrt", "--idle", "0"], os.SCHED_IDLE, os.SCHED_IDLE)],
    ids=["by default", "with a policy that the operator chose"],
)
def test_only_helper_threads_with_the_default_policy_become_batch(make_stack, prefix, loop_policy, helper_policy):
    replica = make_stack(replicas=0, publish_address=free_address()).add("publish", is_ready=is_healthy)
    replica.command = [*prefix, *replica.command]
    replica.start()

    process = psutil.Process(replica.process.pid)
    policies = {thread.id: os.sched_getscheduler(thread.id) for thread in process.threads()}
    assert policies.pop(process.pid) == loop_policy
    assert helper_policy in policies.values()
    # A thread that the loop has started since then has the loop's policy.
    assert set(policies.values()) <= {helper_policy, loop_policy}
