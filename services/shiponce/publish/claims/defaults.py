"""Fills in what a publish leaves to the app: its labels, and its first slug.

The values come from the same read as the plan. The claim statement applies the plan only if the app has not changed
since that read, so a deployment never starts with values that are out of date.
"""

import json
from collections.abc import Mapping
from dataclasses import replace

from shiponce.publish.claims.plans import AppState, Request
from shiponce.publish.lifecycle import Operation
from shiponce.rpc.errors import invalid


def fill_in(request: Request, app: AppState) -> Request:
    """The request as it would be if the caller had named everything."""
    if request.keep_labels:
        request = replace(request, labels=json.loads(app.labels_to_keep or "{}"))
    if request.default_slug and not request.slug and not app.current_slug:
        request = replace(request, slug=request.default_slug)
    if request.operation == Operation.PREVIEW and request.slug and app.current_slug:
        if request.slug != app.current_slug:
            raise invalid("slug", f"must be empty or {app.current_slug}, because a preview does not rename its app.")
        request = replace(request, slug="")  # If it has to wait, it then follows a rename instead of undoing it.
    return request


def is_repeat(request: Request, stored_fingerprint: bytes, deployment_labels: Mapping[str, str]) -> bool:
    """Whether this is the request that first used its request id, and was given a deployment with `deployment_labels`.

    The stored fingerprint is that of the filled-in request. The app may have changed since, so the repeat is filled in
    as the first one was, and not from the app.
    """
    labels = deployment_labels if request.keep_labels else request.labels
    # Nothing records whether the first request used its default slug, so both cases are tried.
    possible_slugs = {request.slug, request.slug or request.default_slug}
    if request.operation == Operation.PREVIEW:
        possible_slugs.add("")
    return any(replace(request, labels=labels, slug=slug).fingerprint == stored_fingerprint for slug in possible_slugs)
