"""Tells from a file's path whether its name has a hash of its contents, as in assets/index-D4fj2Kq1.js. It does no I/O.

There are two questions, because the two mistakes differ in cost. A browser never asks for an `immutable` file again, so
`is_hashed` must be sure. A file that is wrongly kept for open tabs only goes later, so `may_be_hashed` is less strict.
"""

import re
from pathlib import PurePosixPath

# Only a bundler writes to these folders, and it may use the hash as the whole name.
_BUNDLER_FOLDER = re.compile(r"/(_next/static|_app/immutable|_nuxt|_astro)/")
# People put files of their own in these folders too.
_ASSET_FOLDER = re.compile(r"/(assets|static)/")
_SCRIPT_FOLDER = re.compile(r"/(js|css)/")

_CODE = {".js", ".mjs", ".css", ".wasm"}
_MEDIA = {
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".svg", ".ico"),
    *(".woff", ".woff2", ".ttf", ".otf", ".eot", ".mp4", ".webm", ".mp3", ".ogg", ".wav"),
}

# Each of these finds the hash at the end of a name that has lost its extension.
_HEX = re.compile(r".[.-]([0-9a-f]{8}|[0-9a-f]{10}|[0-9a-f]{16}|[0-9a-f]{20}|[0-9a-f]{32}|[0-9a-f]{64})$")
_BASE64 = re.compile(r".[.-]([A-Za-z0-9_-]{8})$")
# Angular has no folder for its bundles, but gives them fixed names.
_ANGULAR = re.compile(r"(?:main|polyfills|runtime|scripts|styles|chunk)(?:-([A-Z2-7]{8})|\.([0-9a-f]{16}))")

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
    """Returns True only if both the folder and the name say so. The path is relative to the site's root."""
    file = PurePosixPath("/", path)
    if file.suffix not in _CODE | _MEDIA:
        return False
    stem = re.sub(r"(\.(min|chunk|bundle))+$", "", file.stem)
    if _BUNDLER_FOLDER.search(str(file)):
        return any(len(part) >= 8 and _is_random(part) for part in {*stem.split("."), *re.split("[.-]", stem)})
    if file.suffix in _CODE and (angular := _ANGULAR.fullmatch(stem)):
        letters = (angular[1] or angular[2]).lower().strip("234567")
        # A name that a person wrote is a word, perhaps before an abbreviation, as in PRINTCSS.
        return not (_WORD.fullmatch(letters) or (letters.isalpha() and _WORD.fullmatch(letters[:5])))
    is_asset = _ASSET_FOLDER.search(str(file))
    if (is_asset or (_SCRIPT_FOLDER.search(str(file)) and file.suffix in _CODE)) and (found := _HEX.search(stem)):
        return _is_random(found[1])
    # Such a hash is easily confused with words, so it counts only where and as Vite writes it.
    if not (file.parent.name == "assets" and (found := _BASE64.search(stem)) and found[0][1] == "-"):
        return False
    if found[1].islower() and not (file.suffix in _CODE and found[1].isalnum() and len(_PIECE.findall(found[1])) > 3):
        return False
    if file.suffix in _MEDIA and (found[1].isupper() or _ABBREVIATED.search(found[1])):
        return False
    return _is_random(found[1])


def may_be_hashed(path: str) -> bool:
    """Also True for a script or style whose hash happens to read like words, and for all code in a bundler's folder."""
    file = PurePosixPath("/", path)
    if is_hashed(path):
        return True
    if file.suffix not in _CODE:
        return False
    stem = re.sub(r"(\.(min|chunk|bundle))+$", "", file.stem)
    if _BUNDLER_FOLDER.search(str(file)) or _ANGULAR.fullmatch(stem):
        return True
    found = _HEX.search(stem) or _BASE64.search(stem)
    if not (found and _ASSET_FOLDER.search(str(file))):
        return False
    return found.re is _HEX or not found[1].islower() or (bool(re.search(r"\d", found[1])) and _is_random(found[1]))


def _is_random(text: str) -> bool:
    """Returns False for text that a person might have typed, such as SemiBold, 1920x108, IMG_2041 or 20240101."""
    if re.fullmatch(r"[0-9a-f]+", text):
        return not re.fullmatch(r"\d+|[a-f]{5,}\d{0,3}|(19|20)\d\d+[a-f]\d*", text)
    pieces = _PIECE.findall(text)
    words = [piece for piece in pieces if len(piece) > 1 and _WORD.fullmatch(piece.lower())]
    numbers = [piece for piece in pieces if piece.isdigit()]
    others = [piece for piece in pieces if piece not in words + numbers]
    longest = max(map(len, words + numbers), default=0)
    if longest >= 5 or any(len(number) >= 4 for number in numbers):
        return False
    # A word beside an abbreviation, as in userMgmt or iPadPro2, or a locale, as in zh_CN_v2.
    long_pieces = [piece for piece in pieces if piece.isalpha() and len(piece) >= 3]
    is_two_words = len(long_pieces) == 2 and re.fullmatch(r"[a-z]?{}[_-]?{}\d*".format(*long_pieces), text)
    if (is_two_words and set(long_pieces) & set(words)) or re.match(r"[a-z]{2}[_-][A-Z]{2}[_-]", text):
        return False
    if not others:
        return len(pieces) > 4
    # A real word may stand beside letters or an abbreviation, as in LogoSVG2 or 2x2-Grid.
    has_word = longest >= (3 if re.search("[_-]", text) else 4)
    return not (has_word and len(others) == 1 and (len(others[0]) == 1 or others[0].isupper()))
