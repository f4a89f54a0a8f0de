"""The table of toolchains, and the rules that choose a version of one. It does no I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from shiponce.orchestrator.toolchains.versions import Range, Version, parse_range


@dataclass(frozen=True)
class Tool:
    """How to recognise a working copy of a toolchain, and what to fetch from conda-forge if there is none."""

    title: str  # Its name in messages.
    package: str  # Its name on conda-forge.
    # Its main programs. A fetched copy puts them first on PATH. The host has a copy if it has the first of them.
    programs: tuple[str, ...]
    probe: str  # A shell command that prints its version, and fails if a part that builds need is missing.
    oldest: Version  # For an app that names no version, the host's copy is used only if it is at least this.
    # A series is a group of compatible versions, such as Node.js 22 or Python 3.13. This is how many numbers name one.
    series_length: int = 1
    preferred_series: Version = ()  # The series to fetch if the app allows it. If this is empty, it is the newest.
    extra_packages: tuple[str, ...] = ()  # Other packages of conda-forge's, which are installed with it.
    aliases: Mapping[str, str] = field(default_factory=dict)  # Words that an app may use in place of a range.
    pep_440: bool = False  # Whether ranges follow Python's rules and not npm's. See `parse_range`.
    # Whether a version that conda-forge lacks is taken from its makers' package of the same name on npm.
    also_on_npm: bool = False


_NODE_LTS = {"gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24", "*": "24"}
_NODE_ALIASES = {
    **{f"lts/{name}": major for name, major in _NODE_LTS.items()},
    **dict.fromkeys(("lts", "node", "stable", "latest", "current"), ">=24"),
}

TOOLS = {
    "node": Tool(
        "Node.js",
        "nodejs",
        ("node", "npm", "npx"),
        "node --version && command -v npm",
        oldest=(18,),
        preferred_series=(24,),
        aliases=_NODE_ALIASES,
    ),
    # pnpm also comes from npm, because the app needs the very version that it names. Another version may ignore the
    # lock file, or download the named one in every build.
    "pnpm": Tool(
        "pnpm", "pnpm", ("pnpm", "pnpx"), "pnpm --version", oldest=(9,), preferred_series=(10,), also_on_npm=True
    ),
    "yarn": Tool("Yarn", "yarn", ("yarn", "yarnpkg"), "yarn --version", oldest=(1, 22)),
    "bun": Tool("Bun", "bun", ("bun", "bunx"), "bun --version", oldest=(1, 2)),
    "python": Tool(
        "Python",
        "python",
        ("python3", "python"),
        # Debian's python3 cannot make a virtual environment unless ensurepip is installed too.
        "python3 -I -c 'import sys; print(sys.version); import ensurepip'",
        oldest=(3, 9),
        series_length=2,
        preferred_series=(3, 13),
        pep_440=True,
    ),
    "uv": Tool("uv", "uv", ("uv", "uvx"), "uv --version", oldest=(0, 8), pep_440=True),
    "poetry": Tool("Poetry", "poetry", ("poetry",), "poetry --version", oldest=(2,), pep_440=True),
    "go": Tool("Go", "go-nocgo", ("go", "gofmt"), "go version", oldest=(1, 21)),
    "rust": Tool(
        "Rust",
        "rust",
        ("cargo", "rustc"),
        "rustc --version && command -v cc",
        oldest=(1, 85),
        series_length=2,
        extra_packages=("gcc",),  # Rust links with `cc`.
        aliases={"stable": ""},
    ),
    "hugo": Tool("Hugo", "hugo", ("hugo",), "hugo version", oldest=(0, 146)),
}


def wanted_range(tool: Tool, text: str) -> Range | None:
    """Returns the versions that an app's text allows, or None if the text is not understood."""
    return parse_range(tool.aliases.get(text.strip().lower(), text), tool.pep_440)


def choose(tool: Tool, wanted: Range, published: Collection[Version], fetched: Collection[Version]) -> Version | None:
    """Returns the version to use, or None if none of the published ones will do.

    conda-forge lacks many releases, so a pinned version that it lacks is replaced by another of the same series. A
    version that is already fetched saves a download, but only within the series that would be chosen anyway, so that
    one app's request for an old series does not change what other apps get.
    """
    allowed = [version for version in published if version in wanted]
    if not allowed and (pinned_series := wanted.pinned[: tool.series_length]):
        allowed = [version for version in published if version[: len(pinned_series)] == pinned_series]
    if not allowed:
        return None
    series = _best_series(tool, allowed)
    in_series = [version for version in allowed if version[: len(series)] == series]
    latest = max(in_series)
    # A fetched copy is good enough if only its patch number differs from the latest.
    return max((version for version in in_series if version in fetched and version[:2] == latest[:2]), default=latest)


def _best_series(tool: Tool, versions: Collection[Version]) -> Version:
    """Returns the preferred series or the nearest one above it. If there is no such series, it returns the newest."""
    all_series = {version[: tool.series_length] for version in versions}
    if not tool.preferred_series:
        return max(all_series)
    return min((series for series in all_series if series >= tool.preferred_series), default=max(all_series))
