"""The checker for what docs/webhooks.md promises."""

from datetime import datetime

from tests.chaos.history import TERMINAL


def webhooks(history):
    """Each state change is accepted at least once, and each delivery is signed and says what the database says."""
    if history.deliveries is None:
        return
    changes = dict(_changes(history))
    for delivery in history.deliveries:
        if not delivery.is_signed:
            yield f"webhook {delivery.id} had a wrong signature"
        if delivery.id not in changes:
            yield f"webhook {delivery.id} is of no state change that was committed"
            continue
        committed, expected = changes[delivery.id]
        sent = dict(delivery.payload)
        stamp = datetime.fromisoformat(sent.pop("timestamp")).timestamp()
        if (slug := sent["data"]["slug"]) != expected["data"]["slug"] and _had_slug(history, expected["data"], slug):
            expected = expected | {"data": expected["data"] | {"slug": slug}}
        if sent != expected:
            yield f"webhook {delivery.id} said {sent}, and the database says {expected}"
        if stamp != committed:
            yield f"webhook {delivery.id} is stamped {stamp}, and its change {committed}"
    for event_id in sorted(changes.keys() - {delivery.id for delivery in history.deliveries if delivery.is_accepted}):
        yield f"webhook {event_id} never reached a receiver that accepted it"


def _had_slug(history, data, slug):
    """A queued deployment that names no slug shows its app's, and takes the one that the app has when the wait ends."""
    # A preview's call gives only a default slug.
    named_none = any(
        call.id == data["requested_by"] and (call.method == "preview" or not call.slug) for call in history.calls
    )
    commits = (commit for commit in history.commits[data["project_id"]] if (data["deployment_id"], 1) in commit.events)
    return data["state"] == "QUEUED" and named_none and any(slug in commit.slugs for commit in commits)


def _changes(history):
    """Yields the event id of each state change, with its time and the payload that the docs describe."""
    places = {(event.text, event.state): event.sequence for log in history.app_logs.values() for event in log}
    for one in history.deployments.values():
        for event in (event for event in one.events if event.state):
            data = {
                "event_id": f"{one.id}-{event.sequence}",
                "sequence": event.sequence,
                "app_sequence": places.get((one.id, event.state)),
                "deployment_id": one.id,
                "project_id": one.project,
                "slug": one.slug,
                "operation": one.operation,
                "state": event.state,
                "requested_by": one.requested_by,
                "labels": {"region": one.region} if one.region else {},
            }
            if event.state == "SUCCEEDED" and (one.has_release or one.operation == "PREVIEW"):
                data["url"] = one.url
            if one.route:
                data["route"] = one.route
            if event.state == "FAILED":
                data["failure"] = {"kind": one.failure, "message": one.message}
            if event.state in TERMINAL and one.replaced_by:
                data["replaced_by"] = one.replaced_by
            subject = one.operation.rpartition("_")[2].lower() if one.route else "deployment"
            yield data["event_id"], (event.time, {"type": f"{subject}.{event.state.lower()}", "data": data})
