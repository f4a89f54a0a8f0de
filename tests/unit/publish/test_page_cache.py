"""The pages of all watched logs together stay within one limit."""

import tracemalloc

from shiponce.publish.watch.pages import Excerpt, Page
from shiponce.publish.watch.tails import PAGE_OVERHEAD_BYTES, PageCache, Tail


def add_page(tail, size):
    after = max(tail.head, 0)
    tail.add(Excerpt([Page(after, after + 1, bytes(size))], head=after + 1))


def test_the_log_that_was_used_longest_ago_loses_its_pages():
    cache = PageCache(max_bytes=3 * (1000 + PAGE_OVERHEAD_BYTES))
    first, second, third, fourth = tails = [Tail(cache) for _ in range(4)]
    for tail in (first, second, third):
        add_page(tail, 1000)
    assert first.next_page(0)
    add_page(fourth, 1000)
    assert [tail.needs_read(0) for tail in tails] == [False, True, False, False]
    assert cache.total_bytes == sum(tail.cached_bytes for tail in tails)


def test_small_pages_count_for_the_memory_that_they_really_take():
    cache = PageCache(max_bytes=1 << 20)
    tails = [Tail(cache) for _ in range(20)]
    tracemalloc.start()
    try:
        for tail in tails:
            for _ in range(1000):
                add_page(tail, 20)
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 1 << 19 < used < 1 << 20
