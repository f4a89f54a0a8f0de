import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiponce.orchestrator.output import MAX_LINE_BYTES, TRUNCATION_MARK, Output
from shiponce.v1.deployment_pb2 import Variable


def lines(*writes, secrets=(), **limits):
    output = Output([Variable(name="A", value=value) for value in secrets], **limits)
    return [line for data in writes for line in output.feed(data)] + output.close()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"a\r\n\r\nb", ["a", "", "b"]),
        (b"\r1%\r2%\r\r\ndone\r", ["1%", "2%", "done"]),
        (b"\0\xff\xc3\xa9\xc3", ["\0\ufffdé\ufffd"]),
        (b"abc hunter22 hunt", ["abc *** hunt"]),
        (b"first\nx\nsecond!\n  first\r\n", ["***!", "  ***"]),
    ],
)
def test_lines(data, expected):
    assert lines(data, secrets=["abc", "hunter22", "first\nx\nsecond"]) == expected


@given(st.lists(st.sampled_from([b"a", b"ab", b"b", b"\r", b"\n", b"\xc3", b"\xa9", b"abab"]), max_size=40))
def test_how_bytes_are_split_changes_nothing(writes):
    secrets = ["abab", "baab", "a\nbé"]
    whole = lines(b"".join(writes), secrets=secrets)
    assert lines(*writes, secrets=secrets) == whole
    assert not any(secret in "\n".join(whole) for secret in secrets[:2])


def test_a_cut_exposes_no_part_of_a_secret():
    for padding in range(MAX_LINE_BYTES - 40, MAX_LINE_BYTES):
        [line] = lines(b"x" * padding + b"ZZZZ", b"ZZZZ" + "é".encode() * 99, secrets=["Z" * 8])
        assert "Z" not in line and line.endswith(TRUNCATION_MARK) and len(line.encode()) <= MAX_LINE_BYTES


def test_a_full_log_still_shows_its_end():
    shown = lines(*(b"%d\n" % n for n in range(1000)), max_bytes=20)
    assert shown[9] == "9" and "log is full" in shown[10]
    assert shown[11:] == ["[790 lines left out]", *map(str, range(800, 1000))]
