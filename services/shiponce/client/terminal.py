"""Makes text from a build or a server safe to print on a terminal."""

import re

# An escape sequence is removed whole, so that its parameters are not left in the line. Every repetition has an upper
# bound, which keeps the matching time linear in the length of the text.
_SEQUENCES = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]{0,256}[ -/]{0,8}[@-~]"  # colours and cursor movement
    r"|(?:\x1b[]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x90-\x9f]{0,4096}(?:\x07|\x1b\\|\x9c)"  # titles, links, clipboard
    r"|\x1b[ -/]{0,8}[0-~]"
)
_LINE_BREAKS = re.compile(r"[\r\n\v\f\x85\u2028\u2029]+")
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe_text(text: str) -> str:
    """Returns the text as one line, with no escape sequence, control character or bidirectional override.

    Tabs and line breaks become spaces. Other unsafe characters become U+FFFD, the replacement character.
    """
    if text.isprintable():
        return text
    return _UNSAFE.sub("\ufffd", _LINE_BREAKS.sub(" ", _SEQUENCES.sub("", text)).expandtabs(4))
