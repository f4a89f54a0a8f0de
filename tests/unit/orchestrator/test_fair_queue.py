from collections import Counter

import pytest

from shiponce.orchestrator.fair_queue import FairQueue


def order_of_starts(items, slots):
    """Each item's first letter is its tenant, and "-" is none. All ask at once, and they end in the order of starts."""
    queue, running, started = FairQueue(), [], []

    def tenant(item):
        return item[0].strip("-")

    def fill_slots():
        while queue and len(running) < slots:
            running.append(queue.pop(Counter(map(tenant, running))))
            started.append(running[-1])

    for item in items.split():
        queue.add(item, tenant(item))
        fill_slots()
    while running:
        queue.move_to_back(tenant(running.pop(0)))
        fill_slots()
    return " ".join(started)


@pytest.mark.parametrize(
    ("slots", "items", "expected"),
    [
        (2, "a1 a2 a3 a4 a5 b1", "a1 a2 b1 a3 a4 a5"),
        (1, "a1 a2 a3 a4 b1 b2 c1", "a1 b1 c1 a2 b2 a3 a4"),
        (2, "a1 a2 a3 a4 b1 b2 b3", "a1 a2 b1 a3 b2 a4 b3"),
        (2, "-1 -2 -3 -4 -5", "-1 -2 -3 -4 -5"),
        (1, "a1 a2 a3 -1 -2", "a1 -1 -2 a2 a3"),
        (2, "-1 -2 -3 a1 -4", "-1 -2 -3 a1 -4"),
    ],
)
def test_tenants_take_turns_and_other_items_keep_their_order(slots, items, expected):
    assert order_of_starts(items, slots) == expected


def test_the_tenant_with_the_fewest_slots_goes_first_and_a_removed_item_never():
    queue = FairQueue()
    for item in ("a1", "b1", "c1", "c2"):
        queue.add(item, item[0])
    queue.remove("c1")
    assert [queue.pop({"a": 2, "b": 1, "c": 0.5}) for _ in range(len(queue))] == ["c2", "b1", "a1"]
