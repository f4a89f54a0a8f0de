import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from shiponce.orchestrator.toolchains.catalog import TOOLS, choose, wanted_range
from shiponce.orchestrator.toolchains.versions import format_version, parse_range, parse_version


def versions(text):
    return [parse_version(each) for each in text.split()]


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("", "0.1.0 24.0.0", ""),
        ("*", "0.1.0 24.0.0", ""),
        ("v22", "22.0.0 22.9.1", "21.9.9 23.0.0"),
        ("20.x", "20.0.0 20.19.1", "21.0.0"),
        (" v22.14.0\n", "22.14.0", "22.14.1"),
        (">= 20 <23", "20.0.0 22.99.0", "19.9.0 23.0.0"),
        (">20", "21.0.0", "20.5.0"),
        ("<=20", "20.5.0", "21.0.0"),
        ("^20.19.0 || >=22.12.0", "20.19.0 20.20.2 24.0.0", "20.18.9 21.0.0 22.11.0"),
        ("^0.10.2", "0.10.5", "0.11.0"),
        ("~18.2.1", "18.2.9", "18.2.0 18.3.0"),
        ("18 - 20", "18.0.0 20.9.0", "17.0.0 21.0.0"),
        (">=20.0.0-0", "20.0.0", "19.0.0"),
        ("LTS/Iron", "20.1.0", "22.0.0"),
    ],
)
def test_ranges_in_npms_syntax(text, inside, outside):
    wanted = wanted_range(TOOLS["node"], text)
    assert [each for each in versions(f"{inside} {outside}") if each in wanted] == versions(inside)


_NUMBERS = st.tuples(st.just(3), st.integers(8, 12), st.integers(0, 2))
_CLAUSES = st.one_of(
    st.builds(
        lambda operator, numbers, length: operator + format_version(numbers[:length]),
        st.sampled_from([">=", ">", "<", "<=", "~=", ">= "]),
        _NUMBERS,
        st.integers(2, 3),
    ),
    st.builds(lambda operator, numbers: operator + format_version(numbers), st.sampled_from(["==", "!="]), _NUMBERS),
    st.builds("{}3.{}.*".format, st.sampled_from(["==", "!="]), st.integers(8, 12)),
)


@given(st.lists(_CLAUSES, min_size=1, max_size=3), _NUMBERS)
def test_ranges_in_pythons_syntax_mean_what_they_do_to_pip(clauses, version):
    text = ", ".join(clauses)
    assert (version in parse_range(text, pep_440=True)) == (format_version(version) in SpecifierSet(text))


@pytest.mark.parametrize(
    "text",
    ["../../etc", "22; id", "$(id)", "other-channel::nodejs", "22[url=x]", "--help", "2\x002", "٢٢", "1 " * 101],
)
def test_other_text_is_not_a_range(text):
    assert parse_range(text) is None


@pytest.mark.parametrize(
    ("name", "text", "fetched", "expected"),
    [
        ("node", "", "", "24.2.0"),
        ("node", ">=18", "20.1.0 26.0.0", "24.2.0"),
        ("node", "<23", "", "22.12.1"),
        ("node", "22", "22.12.0", "22.12.0"),
        ("node", "22", "22.3.0", "22.12.1"),
        ("node", ">=25", "", "26.0.0"),
        ("node", "22.3.0", "", "22.3.0"),
        ("node", "22.4.0", "", "22.12.1"),
        ("node", "^22.13", "", ""),
        ("node", "99", "", ""),
        ("python", ">=3.9", "3.12.4", "3.13.1"),
        ("python", "3.12.1", "", "3.12.4"),
        ("python", "3.11.1", "", ""),
        ("go", ">=1.22", "1.22.0", "1.26.3"),
    ],
)
def test_which_version_is_fetched(name, text, fetched, expected):
    published = {
        "node": "20.1.0 22.3.0 22.12.0 22.12.1 24.2.0 26.0.0",
        "python": "3.12.4 3.13.1 3.14.0",
        "go": "1.22.0 1.26.3",
    }
    chosen = choose(TOOLS[name], wanted_range(TOOLS[name], text), versions(published[name]), versions(fetched))
    assert format_version(chosen or ()) == expected
