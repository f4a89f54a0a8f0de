"""Reads the version ranges that apps name, in npm's syntax or Python's. It does no I/O.

A range is untrusted text. It is reduced to numbers here, so none of it reaches a path, a command or conda's solver.
"""

import re
from dataclasses import dataclass

Version = tuple[int, ...]  # The major, minor and patch numbers.

_MAX_CHARACTERS = 200
_NO_LIMIT = (1 << 62,)  # This is higher than any version.
_NUMBER = r"v?(?P<number>(?:[0-9]{1,9}|[x*])(?:\.(?:[0-9]{1,9}|[x*])){0,2})"
_PRERELEASE = r"(?:[-+][0-9a-z.+-]+|\.?(?:a|b|rc|dev)[0-9]+)?"
_COMPARISON = re.compile(rf"(?P<operator>[<>=!~]=|===|~>|[<>=~^]|)\s*{_NUMBER}{_PRERELEASE}(?:[\s,]+|$|(?=[<>]))")


@dataclass(frozen=True)
class _Interval:
    """The versions from `low` up to but not including `high` or, if `excluded` is set, all the others."""

    low: Version = ()
    high: Version = _NO_LIMIT
    excluded: bool = False


@dataclass(frozen=True)
class Range:
    """A set of versions. A version is in it if it is in every interval of one of the alternatives."""

    alternatives: tuple[tuple[_Interval, ...], ...]
    pinned: Version = ()  # This is set if the range names a single version, such as 22.14.0 or 22.14.

    def __contains__(self, version: Version) -> bool:
        return any(
            all((each.low <= version < each.high) != each.excluded for each in intervals)
            for intervals in self.alternatives
        )


ANY_VERSION = Range(((),))


def parse_range(text: str, pep_440: bool = False) -> Range | None:
    """Returns the range, or None if the text is not one. Empty text means any version.

    The two syntaxes share all but one rule: in `<=3.12` and `>3.12`, npm means all of 3.12 and PEP 440 means 3.12.0.
    """
    if len(text) > _MAX_CHARACTERS:
        return None
    alternatives = []
    for alternative in text.lower().split("||"):
        # npm's "18 - 20" means ">=18 <=20".
        rest = re.sub(r"(\S+)\s+-\s+(\S+)", r">=\1 <=\2", alternative).strip()
        intervals = []
        while rest:
            if not (found := _COMPARISON.match(rest)):
                return None
            intervals.append(_interval(found["operator"], _numbers(found["number"]), pep_440))
            rest = rest[found.end() :]
        alternatives.append(tuple(intervals))
    single = _COMPARISON.fullmatch(text.lower().strip())
    pinned = _numbers(single["number"]) if single and single["operator"] in ("", "=", "==", "===") else ()
    return Range(tuple(alternatives), pinned)


def parse_version(text: str) -> Version | None:
    """Returns the first version in a program's output: "go version go1.26 linux/amd64" gives (1, 26, 0)."""
    found = re.search(r"([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?", text)
    return tuple(int(part or 0) for part in found.groups()) if found else None


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


def _numbers(text: str) -> Version:
    """Returns the numbers before the first wildcard: "20.x" gives (20,)."""
    return tuple(int(part) for part in re.split(r"[x*]", text)[0].split(".") if part)


def _after(numbers: Version) -> Version:
    """Returns the first version after all those that begin with these numbers: (3, 12) gives (3, 13)."""
    return (*numbers[:-1], numbers[-1] + 1) if numbers else _NO_LIMIT


def _interval(operator: str, numbers: Version, pep_440: bool) -> _Interval:
    if pep_440 and operator in ("<=", ">"):
        numbers = (*numbers, 0, 0, 0)[:3]
    match operator:
        case ">=":
            return _Interval(low=numbers)
        case ">":
            return _Interval(low=_after(numbers))
        case "<":
            return _Interval(high=numbers)
        case "<=":
            return _Interval(high=_after(numbers))
        case "^":
            first_nonzero = next((index for index, number in enumerate(numbers) if number), len(numbers))
            return _Interval(numbers, _after(numbers[: first_nonzero + 1]))
        case "~" | "~>":
            return _Interval(numbers, _after(numbers[:2]))
        case "~=":
            return _Interval(numbers, _after(numbers[:-1]))
        case _:
            return _Interval(numbers, _after(numbers), excluded=operator == "!=")
