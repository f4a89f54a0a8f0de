"""Decides whose work gets the next free slot. This module does no I/O."""

from collections.abc import Mapping
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    """A queue that serves tenants in turn.

    The next item is the first of those whose tenant uses the fewest slots. When a tenant gives up a slot, its items
    move to the back, so that tenants alternate even if there is only one slot.

    An item whose tenant is empty shares its turns with no other. With only such items, this is first in, first out.
    """

    def __init__(self) -> None:
        self._tenants: dict[T, str] = {}  # Each waiting item's tenant, in the order of the queue.

    def __len__(self) -> int:
        return len(self._tenants)

    def add(self, item: T, tenant: str) -> None:
        self._tenants[item] = tenant

    def remove(self, item: T) -> None:
        del self._tenants[item]

    def pop(self, slots_in_use: Mapping[str, float]) -> T:
        """Removes and returns the next item. `slots_in_use` says how many slots each tenant's running work holds."""

        def slots_of_tenant(item: T) -> float:
            tenant = self._tenants[item]
            return slots_in_use.get(tenant, 0) if tenant else 0

        chosen = min(self._tenants, key=slots_of_tenant)
        self.remove(chosen)
        return chosen

    def move_to_back(self, tenant: str) -> None:
        """Call this when work of the tenant has ended."""
        if tenant:
            for item in [item for item, its_tenant in self._tenants.items() if its_tenant == tenant]:
                self._tenants[item] = self._tenants.pop(item)
