"""Tells from a file's path whether its name has a hash of its contents, as in assets/index-D4fj2Kq1.js. It does no I/O.

There are two tests, because a wrong answer costs more in one use than in the other:

- `is_hashed` decides which files browsers may cache for a year. That cannot be undone, so it is strict.
- `may_be_hashed` decides which files of an old release are kept for open tabs. A wrong True only keeps a file for
  longer than needed, so it is lenient.
"""

import re
from pathlib import PurePosixPath

# Only a bundler writes to these folders, and it may use the hash as the whole name.
_BUNDLER_FOLDER = re.compile(r"/(_next/static|_app/immutable|_nuxt|_astro)/")
# People put files of their own in these folders too.
_ASSET_FOLDER = re.compile(r"/(assets|static)/")
_SCRIPT_FOLDER = re.compile(r"/(js|css)/")

# These are file extensions.
_CODE = {".js", ".mjs", ".css", ".wasm"}
_MEDIA = {
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".svg", ".ico"),
    *(".woff", ".woff2", ".ttf", ".otf", ".eot", ".mp4", ".webm", ".mp3", ".ogg", ".wav"),
}

# Each of these finds the hash at the end of a name's stem, as `_stem` returns it.
_HEX = re.compile(r".[.-]([0-9a-f]{8}|[0-9a-f]{10}|[0-9a-f]{16}|[0-9a-f]{20}|[0-9a-f]{32}|[0-9a-f]{64})$")
_BASE64 = re.compile(r".[.-]([A-Za-z0-9_-]{8})$")
# Angular has no folder for its bundles, but gives them fixed names.
_ANGULAR = re.compile(r"(?:main|polyfills|runtime|scripts|styles|chunk)(?:-([A-Z2-7]{8})|\.([0-9a-f]{16}))")

# A piece of a name is a word, a run of capitals or a number: "LogoSVG2" has the pieces Logo, SVG and 2.
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# A word is one or more English syllables: consonants that can start one, vowels, and consonants that can end one.
_START = "[b-df-hj-np-tv-z]|[bcfgps]l|[bcdfgptw]r|[cpstw]h|s[ckmnptw]|tw|kn|qu|s[cpt]r|thr"
_END = (
    "[bdfgklmnprstvwxz]|c[hkt]?|[flnprsx]t|ght?|l[dfklmp]|m[bp]|n[cdgk]|[nrt]ch|r[bcdfgklmnp]|s[hkps]|(?:ng|d)?th|ff|dg"
)
_WORD = re.compile(f"(?:{_START})?[aeiouy]{{1,2}}(?:(?:{_END})?(?:{_START})?[aeiouy]{{1,2}}){{0,3}}(?:(?:{_END})s?)?")
# The names of fonts and pictures have abbreviations, as in Frutiger-BlkCnObl or flag-en-US-v2.
_ABBREVIATED = re.compile("Bold|Ital|Blk|Cn|Obl|[_-].*[_-]")


def is_hashed(path: str) -> bool:
    """Returns whether a file is in a folder where build tools write hashes, and its name has a hash in their format.

    The path is relative to the site's root.
    """
    file = PurePosixPath("/", path)
    if file.suffix not in _CODE | _MEDIA:
        return False
    stem, is_code = _stem(file), file.suffix in _CODE
    if _BUNDLER_FOLDER.search(str(file)):
        # A hyphen may separate the hash from the name, or be a part of the hash, so the stem is split both ways.
        parts = {*stem.split("."), *re.split("[.-]", stem)}
        return any(len(part) >= 8 and _is_random(part) for part in parts)
    if is_code and (angular := _ANGULAR.fullmatch(stem)):
        return _is_angular_hash(angular[1] or angular[2])
    allows_hex_hash = _ASSET_FOLDER.search(str(file)) or (is_code and _SCRIPT_FOLDER.search(str(file)))
    if allows_hex_hash and (found := _HEX.search(stem)):
        return _is_random(found[1])
    # A base64 hash is easily confused with words, so it counts only as Vite writes it: in assets/, after a hyphen.
    if file.parent.name == "assets" and (found := _BASE64.search(stem)) and stem.endswith(f"-{found[1]}"):
        return _is_vite_hash(found[1], is_code)
    return False


def may_be_hashed(path: str) -> bool:
    """Like `is_hashed`, but also accepts all code in a bundler's folder, and code whose hash reads like words."""
    file = PurePosixPath("/", path)
    if is_hashed(path):
        return True
    if file.suffix not in _CODE:
        return False
    stem = _stem(file)
    if _BUNDLER_FOLDER.search(str(file)) or _ANGULAR.fullmatch(stem):
        return True
    if not _ASSET_FOLDER.search(str(file)):
        return False
    if _HEX.search(stem):
        return True
    if not (found := _BASE64.search(stem)):
        return False
    # Many ordinary names end in eight lower-case letters, as in app-settings.js.
    if found[1].islower():
        return bool(re.search(r"\d", found[1])) and _is_random(found[1])
    return True


def _stem(file: PurePosixPath) -> str:
    """Returns a name without its extension and the suffixes that follow a hash: main.3f2a.chunk.js gives main.3f2a."""
    return re.sub(r"(\.(min|chunk|bundle))+$", "", file.stem)


def _is_angular_hash(text: str) -> bool:
    letters = text.lower().strip("234567")  # These are the digits of base32.
    # A name that a person wrote is a word, perhaps before an abbreviation, as in PRINTCSS.
    starts_with_word = letters.isalpha() and _WORD.fullmatch(letters[:5])
    return not (_WORD.fullmatch(letters) or starts_with_word)


def _is_vite_hash(text: str, is_code: bool) -> bool:
    # People mostly type lower case, so such text counts only in code, and if letters and digits alternate in it.
    if text.islower() and not (is_code and text.isalnum() and len(_PIECE.findall(text)) > 3):
        return False
    if not is_code and (text.isupper() or _ABBREVIATED.search(text)):
        return False
    return _is_random(text)


def _is_random(text: str) -> bool:
    """Returns False for text that a person might have typed, such as SemiBold, 1920x108, IMG_2041 or 20240101."""
    if re.fullmatch(r"[0-9a-f]+", text):
        # A number, a word (facade01) and a date with a letter (202401a2) are valid hexadecimal too.
        return not re.fullmatch(r"\d+|[a-f]{5,}\d{0,3}|(19|20)\d\d+[a-f]\d*", text)
    pieces = _PIECE.findall(text)
    words = [piece for piece in pieces if len(piece) > 1 and _WORD.fullmatch(piece.lower())]
    numbers = [piece for piece in pieces if piece.isdigit()]
    non_words = [piece for piece in pieces if piece not in words + numbers]
    # A hash seldom has a long word or a long number in it.
    longest = max(map(len, words + numbers), default=0)
    if longest >= 5 or any(len(number) >= 4 for number in numbers):
        return False
    # People write a word beside an abbreviation, as in userMgmt or iPadPro2, and locales, as in zh_CN_v2.
    long_pieces = [piece for piece in pieces if piece.isalpha() and len(piece) >= 3]
    is_pair = len(long_pieces) == 2 and re.fullmatch(r"[a-z]?{}[_-]?{}\d*".format(*long_pieces), text)
    if (is_pair and set(long_pieces) & set(words)) or re.match(r"[a-z]{2}[_-][A-Z]{2}[_-]", text):
        return False
    # Text that has only short words and numbers is taken for a hash only if it has many of them.
    if not non_words:
        return len(pieces) > 4
    # People also write a word beside one letter or one run of capitals, as in LogoSVG2 or 2x2-Grid.
    has_word = longest >= (3 if re.search("[_-]", text) else 4)
    has_one_abbreviation = len(non_words) == 1 and (len(non_words[0]) == 1 or non_words[0].isupper())
    return not (has_word and has_one_abbreviation)
