"""Decides which paths are ignored by .gitignore files."""

import re
from dataclasses import dataclass
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from shiponce.client.errors import BadSource

MAX_GITIGNORE_BYTES = 1 << 20
# pathspec does not know POSIX classes, such as [[:digit:]].
_POSIX_CLASSES = {
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "alpha": "a-zA-Z",
    "alnum": "a-zA-Z0-9",
    "xdigit": "0-9a-fA-F",
}


@dataclass(frozen=True)
class _Rule:
    # The folder of the .gitignore file that has this rule, such as "" or "web/src/".
    prefix: str
    regex: re.Pattern[str]
    # False for a rule that starts with "!", which includes a path again.
    ignores: bool
    folders_only: bool


@dataclass(frozen=True)
class IgnoreRules:
    """The rules that apply in one folder, in order of precedence: the nearest file first, and its last line first."""

    _rules: tuple[_Rule, ...] = ()

    def extended_by(self, folder: Path, prefix: str) -> "IgnoreRules":
        """Returns these rules plus those of the folder's own .gitignore. `prefix` is its path in the repository."""
        file = folder / ".gitignore"
        if file.is_symlink() or not file.is_file():
            return self
        if file.stat().st_size > MAX_GITIGNORE_BYTES:
            raise BadSource(f"{file} is larger than 1 MiB. Shorten it.")
        text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")
        if "\0" in text:
            # Git would silently match nothing, and what the file was meant to hide would be uploaded.
            raise BadSource(f"{file} is not UTF-8; it may be UTF-16. Save it as UTF-8.")
        rules = [rule for line in reversed(text.split("\n")) if (rule := _parse_rule(line, prefix))]
        return IgnoreRules((*rules, *self._rules))

    def is_ignored(self, path: str, is_folder: bool) -> bool:
        for rule in self._rules:
            if is_folder or not rule.folders_only:
                match = rule.regex.search(path[len(rule.prefix) :])
                # pathspec sets a group if the rule matched a parent folder and not the path itself. Git checks each
                # level separately, so such a match does not count.
                if match and not match.lastgroup:
                    return rule.ignores
        return False


def inherited_rules(folder: Path) -> tuple[str, IgnoreRules]:
    """Returns the folder's path within its git repository, and the rules from the folders above it.

    A folder that is itself ignored, such as a build's output, inherits no rules: the user chose it on purpose.
    """
    folder = folder.resolve()
    repository = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    prefix, rules = "", IgnoreRules()
    for name in folder.relative_to(repository).parts:
        rules = rules.extended_by(repository / prefix, prefix)
        if rules.is_ignored(prefix + name, is_folder=True):
            return "", IgnoreRules()
        prefix += f"{name}/"
    return prefix, rules


def _parse_rule(line: str, prefix: str) -> _Rule | None:
    line = re.sub(r"\[:(\w+):]", lambda match: _POSIX_CLASSES.get(match[1], match[0]), line)
    folders_only = line.rstrip(" ").endswith("/")
    try:
        pattern = GitIgnoreSpecPattern(line.rstrip(" ")[:-1] if folders_only else line)
    except (ValueError, re.error):  # Git skips a line that it cannot parse.
        return None
    if pattern.regex is None or pattern.include is None:
        return None
    return _Rule(prefix, pattern.regex, pattern.include, folders_only)
