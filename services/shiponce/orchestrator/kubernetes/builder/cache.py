"""An app's build cache, which passes from one successful build to the next through the registry.

`fetch` downloads it and `push` uploads it, under names that the orchestrator gives them. Only `build` unpacks it, and
has no login. So an app's code can write its own next cache and no other. A build never fails because of its cache.

cache/downloads/     what package managers have downloaded
cache/frameworks/    the folders in which frameworks keep their own caches
cache/*.key          for each of those two folders, a hash of the inputs with which it is valid
cache/toolchains*/   see toolchains.py
cache/hashed/        see kept_files.py
"""

import hashlib
import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from shiponce.orchestrator import cache_inputs
from shiponce.orchestrator.deletion import delete
from shiponce.orchestrator.detect import BuildPlan, Toolchain
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import Failed
from shiponce.orchestrator.kubernetes.builder import inputs, registries
from shiponce.orchestrator.kubernetes.builder.stage import Stage
from shiponce.orchestrator.symlinks import real_path

_DOWNLOADED, _TO_UPLOAD = "old-cache.tar.zst", "new-cache.tar.zst"
# pip, uv, Poetry and Go's compiler obey XDG_CACHE_HOME.
_DOWNLOAD_FOLDERS = {
    "XDG_CACHE_HOME": "xdg",
    "NPM_CONFIG_CACHE": "npm",
    "PNPM_HOME": "pnpm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "GOMODCACHE": "go",
    "CARGO_HOME": "cargo",
}
_FRAMEWORK_FOLDERS = (".next/cache", ".angular/cache", ".parcel-cache", "node_modules/.cache", "node_modules/.astro")


def download(stage: Stage) -> None:
    if name := os.environ.get(inputs.CACHE_FROM_VARIABLE):
        registries.pull_archive_if_present(stage, name, stage.folder / _DOWNLOADED)


def upload(stage: Stage) -> None:
    if (name := os.environ.get(inputs.CACHE_TO_VARIABLE)) and (stage.folder / _TO_UPLOAD).exists():
        try:
            registries.push_archive(stage, stage.folder / _TO_UPLOAD, name)
        except Failed:
            stage.say("The build cache could not be pushed to the registry, so the next build starts without it.")


class BuildCache:
    """The unpacked cache, as the `build` stage uses it."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self.folder = stage, stage.folder / "cache"
        self._keeps_frameworks = True

    def unpack(self) -> None:
        archive = self._stage.folder / _DOWNLOADED
        self.folder.mkdir()
        if not archive.exists():
            return
        if self._stage.run(["tar", "--extract", "--zstd", "--no-same-owner", f"--file={archive}"], self.folder):
            self._stage.say("The build cache is damaged, so it is not used.")
            delete(self.folder)
            self.folder.mkdir()
        else:
            self._stage.say("Using the cache of this app's last build")
        archive.unlink()

    def drop_outdated(self, source: Source, plan: BuildPlan) -> None:
        """Deletes the parts that could put old code or old values into this build. Call it before any command runs."""
        variables = {variable.name: variable.value for variable in self._stage.variables}
        self._keep_if_same("downloads", cache_inputs.of_downloads(source), "a package archive in the source has")
        has_uploaded_packages = (source.root / "node_modules").exists()
        if has_uploaded_packages or cache_inputs.copies_node_package_from_source(source, plan):
            self._keeps_frameworks = False  # The next build could not trust this build's work either.
            if (self.folder / "frameworks").exists():
                self._stage.say("The cache's `frameworks` folder is not used, because the source has its own packages")
            delete(self.folder / "frameworks")
            delete(self.folder / "frameworks.key")
        else:
            packages = cache_inputs.of_node_packages(source)
            self._keep_if_same("frameworks", [packages, variables], "the dependencies or the variables have")

    def _keep_if_same(self, part: str, made_from: object, subject: str) -> None:
        """Deletes the folder `part` if `made_from` has changed. `subject` names those inputs in the log's sentence."""
        key = hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest().encode()
        key_file = self.folder / f"{part}.key"
        if (self.folder / part).exists() and not (key_file.is_file() and key_file.read_bytes() == key):
            self._stage.say(f"The cache's `{part}` folder is not used, because {subject} changed")
            delete(self.folder / part)
        delete(key_file)
        key_file.write_bytes(key)

    def environment(self, toolchains: Collection[Toolchain]) -> dict[str, str]:
        """Returns the variables that make package managers keep their downloads here."""
        variables = {name: str(self.folder / "downloads" / folder) for name, folder in _DOWNLOAD_FOLDERS.items()}
        # npm's logs, and what pnpm keeps of install scripts' work, could hold the app's secrets.
        variables["NPM_CONFIG_LOGS_MAX"] = "0"
        for toolchain in toolchains:
            if toolchain.name == "pnpm":
                variables |= {"npm_config_side_effects_cache": "false", "pnpm_config_side_effects_cache": "false"}
            if toolchain.name == "yarn" and toolchain.version.startswith("1"):
                variables["YARN_CACHE_FOLDER"] = str(self.folder / "downloads" / "yarn-1")
        return variables

    def lend_framework_folders(self, source: Path) -> None:
        """Moves the frameworks' caches into the source. Call it after the installs, which may empty node_modules."""
        _move_framework_folders(self.folder / "frameworks", source)
        delete(self.folder / "frameworks")

    def take_framework_folders(self, source: Path) -> None:
        """Moves the frameworks' caches from the source back into the cache, which also keeps them out of the image."""
        _move_framework_folders(source, kept := self.folder / "frameworks")
        if not self._keeps_frameworks:
            delete(kept)
        # These are not kept. With its fetch cache, Next.js would build pages from stale HTTP responses. With a
        # .tsbuildinfo file, TypeScript would not write output files that it believes to exist already.
        for path in (kept / ".next/cache/fetch-cache", *kept.rglob("*.tsbuildinfo")):
            delete(path)

    def pack(self, max_bytes: int) -> None:
        """Writes the archive that `push` uploads, unless the cache is empty or too large, or `max_bytes` is zero."""
        files = (Path(parent, name) for parent, _, names in os.walk(self.folder) for name in names)
        files = (file for file in files if file.parent != self.folder)  # The keys alone are not worth storing.
        size, archive = sum(file.lstat().st_size for file in files), self._stage.folder / _TO_UPLOAD
        if not (size and max_bytes):
            return
        if size > max_bytes:
            self._stage.say(f"The build cache is larger than {max_bytes:,} bytes, so the next build starts without it.")
        elif not self._stage.pack(archive, self.folder, "."):
            archive.unlink(missing_ok=True)
            self._stage.say("The build cache could not be saved, so the next build starts without it.")


def _move_framework_folders(origin: Path, destination: Path) -> None:
    """Skips a folder that is reached through a link, and one that the destination already has."""
    for name in _FRAMEWORK_FOLDERS:
        old, new = origin.resolve() / name, destination.resolve() / name
        if old.is_dir() and real_path(old) == old and new.resolve() == new and not new.exists():
            with suppress(OSError):
                new.parent.mkdir(parents=True, exist_ok=True)
                old.rename(new)
