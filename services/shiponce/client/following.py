"""Waits for a deployment and any that replace it, and works out whether the caller's own change is the one that ran."""

from collections.abc import Callable
from contextlib import closing, suppress

from shiponce.client.errors import LogExpired
from shiponce.client.results import AlreadyPublishing, Outcome, Result, same_files
from shiponce.client.timeline import TERMINAL_STATES
from shiponce.client.transport import Transport
from shiponce.client.watching import Deadline, DeploymentWatch, get_snapshot
from shiponce.v1.deployment_pb2 import OPERATION_PREVIEW, Deployment, DeploymentEvent

OnEvents = Callable[[Deployment, list[DeploymentEvent]], object]


async def follow(
    transport: Transport, result: Result | str, on_events: OnEvents | None, timeout: float | None
) -> Outcome:
    if isinstance(result, str):
        # A caller who gives only an id is taken to want exactly what that deployment does, with its slug and labels.
        result = AlreadyPublishing(result, same_inputs=True)

    deadline = Deadline(timeout)
    first = last = await _wait_for_end(transport, result.deployment_id, on_events, deadline)
    while last.replaced_by:
        last = await _wait_for_end(transport, last.replaced_by, on_events, deadline)

    return outcome_of(result, first, last)


def outcome_of(result: Result, first: Deployment, last: Deployment) -> Outcome:
    """`first` is the deployment that `result` names, and `last` is its last replacement, or else the same one."""
    asked = result.asked or first.operation
    # During an upgrade, a replica that does not know previews may be the one that compared the inputs.
    is_same_kind = (asked == OPERATION_PREVIEW) == (last.operation == OPERATION_PREVIEW)
    return Outcome(last, result.same_inputs and is_same_kind and _does_what_was_asked(result, first, last), asked)


async def _wait_for_end(
    transport: Transport, deployment_id: str, on_events: OnEvents | None, deadline: Deadline
) -> Deployment:
    """Watches one deployment until it ends, and returns its final snapshot."""
    deployment = await get_snapshot(transport, deployment_id, deadline)
    if deployment.state in TERMINAL_STATES and not on_events:
        return deployment

    # A caller who does not want the events has no need for the earlier part of the log.
    after_sequence = 0 if on_events else deployment.last_sequence
    watch = DeploymentWatch(transport, deployment_id, after_sequence, deadline)
    # A log expires only after its deployment has ended, so the snapshot below is final in that case too.
    with closing(watch), suppress(LogExpired):
        while (events := await watch.next_batch()) is not None:
            if on_events and events:
                on_events(deployment, events)
    return await get_snapshot(transport, deployment_id, deadline)


def _does_what_was_asked(result: Result, first: Deployment, last: Deployment) -> bool:
    slug_is_acceptable = last.slug == first.slug or not result.named_slug
    labels_are_acceptable = dict(last.labels) == dict(first.labels) or not result.named_labels
    cache_is_acceptable = last.no_cache or not first.no_cache
    # Variables are not compared. A replacement started later, so it includes every earlier change to them.
    is_same_change = first.operation == last.operation and same_files(first, last)
    return is_same_change and slug_is_acceptable and labels_are_acceptable and cache_is_acceptable
