"""Reads the pods of a build or release by name.

The API server has no index of labels, so a list by label takes longer the more apps there are. The watches tell us the
names of new pods instead. Only names are remembered: a pod's state is always read from the API server.
"""

import asyncio
from collections import OrderedDict

from lightkube.resources.core_v1 import Pod

from shiponce.orchestrator.kubernetes.api import Change, Namespace, Object
from shiponce.orchestrator.kubernetes.manifests import WORK_LABEL

_REMEMBERED_WORK = 1000


class PodFinder:
    """Remembers the pods' names of the builds and releases that changed most recently."""

    def __init__(self) -> None:
        self._names: OrderedDict[str, set[str]] = OrderedDict()

    def notice(self, change: Change) -> None:
        """Takes note of a pod that a watch has reported. One that belongs to no build or release is ignored."""
        metadata, is_deleted = change
        if not (work_name := metadata.get("labels", {}).get(WORK_LABEL)):
            return
        names = self._names.setdefault(work_name, set())
        if is_deleted:
            names.discard(metadata["name"])
        else:
            names.add(metadata["name"])
        self._names.move_to_end(work_name)
        if len(self._names) > _REMEMBERED_WORK:
            self._names.popitem(last=False)

    async def find(self, namespace: Namespace, work_name: str, expected: int) -> list[Object]:
        """Returns the work's pods. If fewer than `expected` are known, as when a watch is behind, it lists them."""
        labels = {WORK_LABEL: work_name}
        reads = [namespace.list(Pod, labels, name) for name in sorted(self._names.get(work_name, ()))]
        pods = [pod for found in await asyncio.gather(*reads) for pod in found]
        if sum("deletionTimestamp" not in pod["metadata"] for pod in pods) < expected:
            pods = await namespace.list(Pod, labels)
            for pod in pods:
                self.notice(Change(pod["metadata"], is_deleted=False))
        return pods
