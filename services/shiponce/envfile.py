"""Reads a .env file. An error gives the line's number but never its text, because any part of it may be a secret."""

import io
import re
from typing import IO

from dotenv.parser import parse_stream

from shiponce.client import InvalidArgument

MAX_BYTES = 1 << 20
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
# A quoted value that starts as a Windows path does: C:\, .\, ..\ or %NAME%\, with a backslash that is not doubled.
_QUOTED_WINDOWS_PATH = re.compile(r"""[^=]*=\s*["']([A-Za-z]:|\.\.?|%\w+%)\\(?!\\)""")
# A quoted path on a Windows network, such as \\server\share, whose first two backslashes would be read as one.
_QUOTED_NETWORK_PATH = re.compile(r"""[^=]*=\s*["']\\\\[\w.-]+\\(?!\\)""")


def read_text(file: IO[bytes], file_name: str) -> str:
    """Reads at most 1 MiB of UTF-8. `file_name` is used only in error messages."""
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InvalidArgument(f"{file_name} is larger than 1 MiB, which is more than an app's variables can hold.")
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise InvalidArgument(f"{file_name} is not UTF-8 text. Save it as UTF-8.")


def read_env(file: IO[bytes], file_name: str) -> dict[str, str]:
    """Returns the values as written. ${NAME} is not expanded, so nothing from this machine's environment is sent."""
    values: dict[str, str] = {}
    line_numbers: dict[str, int] = {}
    for name, value, original, error in parse_stream(io.StringIO(read_text(file, file_name), newline=None)):
        # The parser's line number is that of the first blank line before the statement, so add those blank lines.
        line = original.line + original.string[: -len(original.string.lstrip())].count("\n")
        if name is None and not error:  # a comment or a blank line
            continue
        if name is None or value is None:
            problem = "is not NAME=value. Close its quotes, quote a value of several lines, or start it with #"
        elif not NAME.fullmatch(name):
            problem = "has a bad name. Use letters, digits and _, and start with no digit"
        elif re.search(r"=\s*[\u2018\u201c].*[\u2019\u201d]", original.string) and value[:1] in ("\u2018", "\u201c"):
            problem = "has its value in curly quotes. Use straight ones"
        elif _has_ambiguous_backslash(original.string, value):
            problem = "has a \\ in quotes that would be read as an escape. Remove the quotes, or write each \\ as \\\\"
        elif values.get(name, value) != value:
            problem = f"gives {name} another value than line {line_numbers[name]} does. Remove one of them"
        else:
            values[name], line_numbers[name] = value, line
            continue
        raise InvalidArgument(f"Line {line} of {file_name} {problem}. Nothing was changed.")
    return values


def importable(file: IO[bytes], file_name: str) -> tuple[dict[str, str], list[str]]:
    """Returns the variables that an app can be given, and the names that are left out because the platform sets them.

    The service refuses those names, but a .env file that was written for running the app locally often has them.
    """
    values = read_env(file, file_name)
    reserved = [name for name in values if name == "PORT" or name.startswith("SHIPONCE_")]
    return {name: value for name, value in values.items() if name not in reserved}, reserved


def _has_ambiguous_backslash(statement: str, value: str) -> bool:
    r"""Whether the parser took a backslash for an escape where a Windows path may be meant, as in "C:\temp\new".

    Programs that read .env files agree on \n, which keys and certificates need, but not on the other escapes.
    """
    if any(character in value and character not in statement for character in "\a\b\f\t\v"):
        return True
    has_line_break = "\n" in value or "\r" in value
    return bool(_QUOTED_NETWORK_PATH.match(statement) or (has_line_break and _QUOTED_WINDOWS_PATH.match(statement)))
