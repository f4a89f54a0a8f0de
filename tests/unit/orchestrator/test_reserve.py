import errno
import secrets

import pytest

from shiponce.orchestrator.disk.reserve import RESERVE_BYTES, Reserve


@pytest.fixture
def reserve(tmp_path):
    reserve = Reserve(tmp_path)
    reserve.allocate()
    return reserve


def test_the_next_process_finds_the_newest_records(reserve, tmp_path):
    assert Reserve(tmp_path).records == {}
    for name, record in (("a", "long " * 1000), ("b", "é"), ("a", "short"), ("c", "gone")):
        reserve.put(name, record)
        assert Reserve(tmp_path).records[name] == record
    Reserve(tmp_path).discard("c")
    assert Reserve(tmp_path).records == {"a": "short", "b": "é"}


def test_a_write_that_a_crash_interrupted_leaves_the_records_before_it(reserve, tmp_path):
    path = tmp_path / "reserve"
    for number in range(3):
        before, expected = path.read_bytes(), reserve.records
        reserve.put("a", secrets.token_hex(10_000))
        after, cut = path.read_bytes(), (number + 1) % 2 * RESERVE_BYTES // 2 + 4096
        path.write_bytes(after[:cut] + before[cut:])
        assert Reserve(tmp_path).records == expected
        path.write_bytes(after)


def test_it_never_grows(reserve, tmp_path):
    reserve.put("a", "kept")
    with pytest.raises(OSError) as failure:
        reserve.put("b", secrets.token_hex(RESERVE_BYTES // 2))
    assert failure.value.errno == errno.ENOSPC
    assert reserve.records == Reserve(tmp_path).records == {"a": "kept"}
    assert (tmp_path / "reserve").stat().st_size == RESERVE_BYTES <= 64 << 20


def test_erasing_old_copies_leaves_only_the_current_records(reserve, tmp_path):
    reserve.put("kept", "short")
    for _ in range(2):
        reserve.put("erased", secrets.token_hex(10_000))
    reserve.discard("erased")
    reserve.erase_old_copies()
    assert Reserve(tmp_path).records == {"kept": "short"}
    data = (tmp_path / "reserve").read_bytes()
    assert len(data) == RESERVE_BYTES and len(data.replace(b"\xff", b"")) < 100
