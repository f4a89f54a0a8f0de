"""Which paths .gitignore files leave out."""

import re
from dataclasses import dataclass
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from shiponce.client.errors import BadSource

MAX_GITIGNORE_BYTES = 1 << 20
# pathspec does not know POSIX classes, such as [[:digit:]].
_CLASSES = {
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "alpha": "a-zA-Z",
    "alnum": "a-zA-Z0-9",
    "xdigit": "0-9a-fA-F",
}


@dataclass(frozen=True)
class _Rule:
    # Where the rule's file is, such as "" or "web/src/".
    prefix: str
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool


@dataclass(frozen=True)
class Rules:
    """The rules in force in one folder, strongest first: those of the nearest file, from its last line up."""

    _rules: tuple[_Rule, ...] = ()

    def within(self, folder: Path, prefix: str) -> "Rules":
        file = folder / ".gitignore"
        if file.is_symlink() or not file.is_file():
            return self
        if file.stat().st_size > MAX_GITIGNORE_BYTES:
            raise BadSource(f"{file} is larger than 1 MiB. Shorten it.")
        text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")
        if "\0" in text:
            # Git would silently match nothing, and what the file was meant to hide would be uploaded.
            raise BadSource(f"{file} is not UTF-8; it may be UTF-16. Save it as UTF-8.")
        rules = [rule for line in reversed(text.split("\n")) if (rule := _parse(line, prefix))]
        return Rules((*rules, *self._rules))

    def ignore(self, path: str, is_folder: bool) -> bool:
        for rule in self._rules:
            if is_folder or not rule.folders_only:
                found = rule.regex.search(path[len(rule.prefix) :])
                # pathspec sets a group when it matched a folder above the path. Git judges each level by itself.
                if found and not found.lastgroup:
                    return rule.ignores
        return False


def inherited_rules(folder: Path) -> tuple[str, Rules]:
    """The folder's place in its repository, and the rules above it there.

    A folder that is itself ignored, such as a build's output, was named on purpose, and inherits none.
    """
    folder = folder.resolve()
    place = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    prefix, rules = "", Rules()
    for name in folder.relative_to(place).parts:
        rules = rules.within(place, prefix)
        if rules.ignore(prefix + name, is_folder=True):
            return "", Rules()
        place, prefix = place / name, f"{prefix}{name}/"
    return prefix, rules


def _parse(line: str, prefix: str) -> _Rule | None:
    line = re.sub(r"\[:(\w+):]", lambda found: _CLASSES.get(found[1], found[0]), line)
    folders_only = line.rstrip(" ").endswith("/")
    try:
        pattern = GitIgnoreSpecPattern(line.rstrip(" ")[:-1] if folders_only else line)
    except (ValueError, re.error):  # Git skips a line that it cannot read.
        return None
    if pattern.regex is None or pattern.include is None:
        return None
    return _Rule(prefix, pattern.regex, pattern.include, folders_only)
