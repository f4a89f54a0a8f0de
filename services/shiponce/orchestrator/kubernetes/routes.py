"""Creates and updates the Ingress of a slug, a preview or a custom domain."""

from contextlib import suppress

from lightkube.resources.networking_v1 import Ingress

from shiponce.orchestrator.kubernetes.api import Object, ObjectConflict
from shiponce.orchestrator.kubernetes.attachment import Cluster
from shiponce.orchestrator.kubernetes.manifests import APP_LABEL, WORK_LABEL


async def ensure_ingress(cluster: Cluster, body: Object) -> bool:
    """Creates or updates an Ingress. Returns False if another app owns it.

    An Ingress is named after its host and labelled with its app, so two apps can never both have one host.
    """
    name, app = body["metadata"]["name"], body["metadata"]["labels"][APP_LABEL]
    has_collected_owner = False
    while True:
        found = await cluster.apps.get(Ingress, name)
        owner = found["metadata"].get("labels", {}).get(APP_LABEL, "") if found else app
        if owner != app:
            if has_collected_owner or not owner:
                return False
            # The other app may no longer use this Ingress, in which case collecting that app deletes it.
            await cluster.collector.collect(owner)
            has_collected_owner = True
            continue
        with suppress(ObjectConflict):
            if found:
                await cluster.apps.patch(Ingress, name, _patch(found, body))
            else:
                await cluster.apps.create(Ingress, body)
            return True


def _patch(found: Object, body: Object) -> Object:
    """Returns a merge patch that also removes the annotations which the operator no longer configures."""
    annotations = dict.fromkeys(_our_annotations(found)) | body["metadata"]["annotations"]
    metadata = {"annotations": annotations, "resourceVersion": found["metadata"]["resourceVersion"]}
    return {**body, "metadata": body["metadata"] | metadata}


def _our_annotations(ingress: Object) -> set[str]:
    """Returns the annotations that an orchestrator wrote. Others belong to controllers, which keep state in them.

    The API server records in `managedFields` which client wrote each field, even on an Ingress that an earlier version
    made. A client that wrote one of shiponce's labels is taken to be an orchestrator, whatever its name.
    """
    names = set()
    for writer in ingress["metadata"].get("managedFields", []):
        fields = writer.get("fieldsV1", {}).get("f:metadata", {})
        if fields.get("f:labels", {}).keys() & {f"f:{APP_LABEL}", f"f:{WORK_LABEL}"}:
            names |= {key.removeprefix("f:") for key in fields.get("f:annotations", {}) if key != "."}
    return names
