"""Which folders are cached. Paths are relative to a build's folder, which holds `app` and `home`. Everything blocks."""

import posixpath
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from shiponce.orchestrator import detect
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.local.build_cache import trees

_PNPM_STORE = ".local/share/pnpm/store"
_YARN_STORE = "home/.yarn/berry/cache"
_GO = ("home/go/pkg", "home/.cache/go-build")
_CARGO = ("home/.cargo/registry", "home/.cargo/git")
# Only package managers read these, so they are moved out of a server's release.
DOWNLOADS = (
    *("home/.npm/_cacache", f"home/{_PNPM_STORE}", "home/.cache/pnpm", "home/.bun/install/cache"),
    *("home/.cache/yarn", _YARN_STORE, "home/.yarn/berry/metadata", "home/.yarn/berry/index"),
    "home/.cache/node-gyp",
    *("home/.cache/pip", "home/.cache/uv", "home/.cache/pipenv"),
    *("home/.cache/pypoetry/cache", "home/.cache/pypoetry/artifacts"),  # Its virtual environments are beside these.
    *_GO,
    *_CARGO,
)
# An install may write these, and the build works without them. npm's logs may hold secrets.
NOT_INSTALLED = (*DOWNLOADS, "home/.npm", "app/.yarn/cache", "app/.yarn/install-state.gz")

# For each kind of manifest, the folders beside it in which tools keep work for their next run. Cargo's finished
# programs are left out, so that one which the source no longer builds cannot go live.
_FRAMEWORK_CACHES = {
    "package.json": (
        *(".next/cache", ".angular/cache", ".parcel-cache"),
        *("node_modules/.cache", "node_modules/.vite", "node_modules/.astro", "node_modules/.tmp"),
    ),
    "Cargo.toml": ("target/release/deps", "target/release/build", "target/release/.fingerprint"),
}
_MAX_MANIFESTS = 500
_MAX_TYPESCRIPT_STATE_BYTES = 64 << 20


def environment(toolchains: Mapping[str, str], home: Path) -> dict[str, str]:
    """Returns the variables that make package managers keep their downloads in the folders above.

    `toolchains` has the version of each one that the build uses.
    """
    # Python would otherwise compile the packages that uv installs each time that a new release starts.
    variables = {"PIP_NO_CACHE_DIR": "", "UV_COMPILE_BYTECODE": "1", "UV_LINK_MODE": "copy"}
    if "pnpm" in toolchains:
        for prefix in ("npm_config", "pnpm_config"):  # The second is for pnpm 11.
            # With the second setting, pnpm would also store what install scripts made from the app's variables.
            variables |= {f"{prefix}_store_dir": str(home / _PNPM_STORE), f"{prefix}_side_effects_cache": "false"}
    if toolchains.get("yarn", "").startswith("1."):
        variables["YARN_CACHE_FOLDER"] = str(home / ".cache/yarn")  # For root, its default is outside the home folder.
    return variables


def downloads_that_server_reads(folder: Path, plan: detect.BuildPlan) -> list[str]:
    """These stay in the release, and so are not cached."""
    if not isinstance(plan, detect.ProcessPlan):
        return []
    return [
        *(_GO if re.search(r"\bgo (run|build)\b", plan.start) else ()),
        *(_CARGO if re.search(r"\bcargo (run|build)\b", plan.start) else ()),
        *([_YARN_STORE] if trees.is_reachable(folder, "app/.pnp.cjs") else ()),
    ]


def framework_caches(source: Source) -> list[str]:
    manifests = [path for path in source.files if posixpath.basename(path) in _FRAMEWORK_CACHES][:_MAX_MANIFESTS]
    return [
        posixpath.join("app", posixpath.dirname(manifest), cache)
        for manifest in manifests
        for cache in _FRAMEWORK_CACHES[posixpath.basename(manifest)]
    ]


def list_framework_caches(folder: Path, roots: Collection[str]) -> trees.Listing:
    """Leaves out what would make the next build's output differ from that of a build with no cache."""
    # Next.js would build its pages from the old answers of other servers.
    files = trees.listing(folder, roots, without={f"{root}/fetch-cache" for root in roots})
    return {path: each for path, each in files.items() if not _would_skip_output(folder, path)}


def _would_skip_output(folder: Path, path: str) -> bool:
    """TypeScript does not write a file again if its state says that it has, even if that file is missing."""
    if not path.endswith(".tsbuildinfo"):
        return False
    state = Source(folder).peek(path, _MAX_TYPESCRIPT_STATE_BYTES)
    return "affectedFilesPendingEmit" not in state  # A run that only checked types has this field.
