"""One build's use of its app's cache. A build only takes copies and makes an offer. It never changes what is saved."""

import json
import os
import stat
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from shiponce.orchestrator import cache_inputs, detect
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.disk import Job, files
from shiponce.orchestrator.failures import BuildFailed, LimitExceeded
from shiponce.orchestrator.local.build_cache import keys, locations, trees
from shiponce.orchestrator.local.build_cache.store import DOWNLOADS, FRAMEWORK, INSTALLED, OFFER, AppCache, Record
from shiponce.orchestrator.local.sandbox import Sandbox
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.toolchains.provider import Provided

Run = Callable[[detect.BuildCommand], Awaitable[None]]
_TITLES = {INSTALLED: "installed dependencies", FRAMEWORK: "earlier build output", DOWNLOADS: "package downloads"}
_COMPILERS = {"go", "rust"}  # These download packages as they build, and have no install command.
_LOCAL_DEPENDENCY = "a dependency comes from the source's own files"


class CacheSession:
    """Call `run_commands`, and then `offer` once the build has succeeded. Create it before any command runs.

    An *obstacle* is a reason why this build can neither restore nor save a part. It completes a sentence in the log.

    Only `run_commands` does not block. If the cache cannot be read or written, the build goes on without it.
    """

    def __init__(
        self,
        job: Job,
        folder: Path,
        plan: detect.BuildPlan,
        toolchains: Sequence[Provided],
        sandbox: Sandbox,
        settings: OrchestratorSettings,
    ) -> None:
        self._job, self._folder, self._plan = job, folder, plan
        self._max_bytes = settings.max_build_cache_bytes
        self._cache = AppCache(job.app_folder, self._max_bytes, job.stopping)
        self._offer = job.folder / OFFER
        self._tools = {each.name: each.version for each in toolchains}
        self._is_on = bool(self._max_bytes and plan.commands and toolchains)
        self._is_sandboxed = sandbox.is_on
        # If this build goes live, a part that it neither keeps nor offers is dropped from the cache. That part may hold
        # what was made from a secret that is no longer set.
        self._parts_to_keep = [] if job.no_cache else [DOWNLOADS]
        self._asked_for_downloads = False
        home = sandbox.home_for_apps(folder / "home")
        self.environment = locations.environment(self._tools, home) if self._is_on else {}
        self.extra_bytes = 0  # What earlier builds have left must not count towards this one's limit on disk.
        if self._is_on:
            source = Source(folder / "app")
            environment = keys.of_environment(toolchains, sandbox.host_environment(), job.variables, settings)
            self._key = keys.of_install(source, plan) | environment
            self._downloads_key = cache_inputs.of_downloads(source)
            self._created = list(dict.fromkeys(f"app/{path}" for each in plan.install for path in each.creates))
            self._framework_roots = locations.framework_caches(source)
            self._framework_key = self._key | cache_inputs.of_node_packages(source)
            self._framework_obstacle = self._obstacle_to_framework_caches(source)

    async def run_commands(self, run: Run) -> None:
        """Runs the plan's commands, apart from the installs that the cache makes unnecessary."""
        if not self._is_on:
            for command in self._plan.commands:
                await run(command)
            return
        if self._job.no_cache:
            replaced = "" if self._job.is_preview else " It is replaced if this build goes live."
            self._job.say(f"Cache: not used, as this publish asked.{replaced}")
        await self._install(run)
        if self._plan.build:
            if self._tools.keys() & _COMPILERS:
                await in_thread(self._restore_downloads)
            await in_thread(self._restore_framework_caches)
        for command in self._plan.build:
            await run(command)
        if not self._job.is_preview:
            await in_thread(self._offer_framework_caches)

    def offer(self, keeps_folder: bool) -> None:
        """Completes the offer. If the release does not keep the build's folder, it is deleted after the switch."""
        if not (self._plan.commands or self._cache.folder.exists()):
            if not keeps_folder:
                files.delete(self._folder)
            return
        self._offer.mkdir(exist_ok=True)
        for part in self._parts_to_keep:
            (self._offer / f"keep-{part}").touch()
        if self._is_on:
            self._offer_downloads()
        if self._job.is_preview:
            # A preview offers nothing, even if it is promoted. Its downloads were moved only to be deleted with this.
            for folder in (self._offer, *(() if keeps_folder else (self._folder,))):
                files.delete(folder)
        elif keeps_folder:
            # The link is relative to the place that the offer will have in the cache, so the data folder can be moved.
            (self._offer / "built").symlink_to(os.path.relpath(self._folder, self._cache.folder / "incoming-1"))
        else:
            self._folder.rename(self._offer / "built")

    async def _install(self, run: Run) -> None:
        if not self._plan.install:
            await in_thread(self._restore_downloads)  # The build's own command may install.
            return
        obstacle = await in_thread(self._obstacle_to_install)
        before = {} if obstacle else await in_thread(self._list_source)
        record = await in_thread(self._restore, INSTALLED, self._key, obstacle)
        if record and await self._complete_restored_install(run, record, before):
            self._parts_to_keep.append(INSTALLED)
            if any(command.prepares_only for command in self._plan.install[-1:]):
                await in_thread(self._restore_downloads)  # The build's own command does the rest of the install.
            return
        await in_thread(self._restore_downloads)
        for command in self._plan.install:
            await run(command)
        if not obstacle and not self._job.is_preview:
            await in_thread(self._offer_installed, before)

    async def _complete_restored_install(self, run: Run, record: Record, before: trees.Listing) -> bool:
        """Runs the app's own install scripts. Returns False, with the dependencies removed, if that was not enough."""
        reason = ""
        try:
            for command in self._plan.install:
                if command.if_skipped:
                    await run(detect.BuildCommand(command.if_skipped))
        except LimitExceeded:
            raise
        except BuildFailed:
            reason = "the app's install scripts failed with them"
        if record.also_written and not reason:
            written = await in_thread(self._written_since, before)
            if missing := sorted(set(record.also_written) - set(written)):
                reason = _also_writes(missing[0])
        if reason:
            self._job.say(f"Cache: not using {_TITLES[INSTALLED]} after all, because {reason}.")
            await in_thread(self._set_aside_installed)
        return not reason

    def _obstacle(self, roots: Sequence[str]) -> str:
        """Returns why these folders can be neither restored nor saved, or an empty string if they can."""
        if not self._is_sandboxed:
            return "builds have no sandbox here, so each has a different path"
        for root in roots:
            if trees.is_folder(self._folder, root) or (self._folder / root).is_symlink():
                return f"the source has its own {root.removeprefix('app/')[:200]}"
        return ""

    def _obstacle_to_install(self) -> str:
        for command in self._plan.install:
            if not command.creates:
                return "shiponce.toml has its own install command"
            if not command.inputs:
                return _LOCAL_DEPENDENCY
        return self._obstacle(self._created)

    def _obstacle_to_framework_caches(self, source: Source) -> str:
        if cache_inputs.copies_node_package_from_source(source, self._plan):
            return _LOCAL_DEPENDENCY
        # An uploaded package, too, can change while its version does not.
        packages = [root.rpartition("/")[0] for root in self._framework_roots if "/node_modules/" in root]
        return self._obstacle([*self._framework_roots, *dict.fromkeys(packages)])

    def _restore(self, part: str, key: keys.Key, obstacle: str = "") -> Record | None:
        """Moves a copy of a part into the build's folder, and returns its record. Otherwise it logs why it has not."""
        if self._job.no_cache:
            return None
        record, taken = None, self._offer / f"taken-{part}"
        try:
            if not obstacle:
                with self._cache.locked():
                    self._cache.update()
                    record = self._cache.record(part)
                    if not record and part != INSTALLED:
                        return None  # Many apps never have these parts.
                    if not (obstacle := self._reason_not_to_use(record, key)):
                        self._offer.mkdir(exist_ok=True)
                        (self._cache.copy if self._job.is_preview else self._cache.take)(part, taken)
            if record and not obstacle:
                for root in record.roots:
                    # A node_modules that held only a cache would make a script think that it need not install.
                    parent = root.rpartition("/")[0]
                    if not parent.endswith("/node_modules") or trees.is_folder(self._folder, parent):
                        trees.move(taken, self._folder, root, replace_files=part == INSTALLED)
                self.extra_bytes += 0 if part == INSTALLED else record.size
                self._job.say(f"Cache: using {_TITLES[part]}{_folders_for_log(part, record)}.")
                return record
        except OSError:
            obstacle = "the cache could not be read"
            if part == INSTALLED:
                self._set_aside_installed()
        self._job.say(f"Cache: not using {_TITLES[part]}, because {obstacle}.")
        return None

    def _reason_not_to_use(self, record: Record | None, key: keys.Key) -> str:
        if not record:
            return "none are saved yet"
        if record.also_written and not any(command.if_skipped for command in self._plan.install):
            return keys.difference(record.key, key) or _also_writes(record.also_written[0])
        return keys.difference(record.key, key) or record.problem

    def _restore_downloads(self) -> None:
        if not self._asked_for_downloads:
            self._asked_for_downloads = True
            self._restore(DOWNLOADS, self._downloads_key)

    def _restore_framework_caches(self) -> None:
        if self._framework_roots:
            self._restore(FRAMEWORK, self._framework_key, self._framework_obstacle)

    def _set_aside_installed(self) -> None:
        (aside := self._offer / "unused-installed").mkdir(parents=True)
        for root in self._created:
            if trees.is_folder(self._folder, root):
                trees.move(self._folder, aside, root)

    def _list_source(self) -> trees.Listing:
        return trees.listing(self._folder, ["app"], without={*self._created, *locations.NOT_INSTALLED})

    def _written_since(self, before: trees.Listing) -> list[str]:
        """Returns the source's new or changed files. A new folder stands for all that is in it."""
        now = self._list_source()
        written = set()
        for path, version in now.items():
            if before.get(path) != version and not stat.S_ISDIR(version[0]) and "/__pycache__/" not in path:
                while (parent := path.rpartition("/")[0]) not in before:
                    path = parent
                written.add(path)
        return sorted(written)

    def _offer_installed(self, before: trees.Listing) -> None:
        """Lists the dependencies before the build can change them. They are usually copied after the switch."""
        with suppress(OSError):
            # An install may rewrite its own inputs, such as a lock file. They are saved with the dependencies.
            inputs = {f"app/{path}" for command in self._plan.install for path in command.inputs}
            written = set(self._written_since(before))
            roots = [*self._created, *sorted(written & inputs), "home"]
            listing = trees.listing(self._folder, roots, without=locations.NOT_INSTALLED)
            last = None if self._job.no_cache else self._cache.record(INSTALLED)
            record = Record(self._key, roots, sorted(written - inputs), copy_early=bool(last and last.copy_early))
            offer = self._start_offer(INSTALLED, listing)
            if record.copy_early and 2 * trees.size_of(listing) <= self._max_bytes:
                try:
                    trees.copy_listed(self._folder, listing, offer / "saved", self._cache.raise_if_stopped)
                except (trees.Changed, RecursionError):
                    record = replace(record, problem="the last build's files could not be copied")
            record.write_offer(offer)

    def _offer_framework_caches(self) -> None:
        with suppress(OSError):
            roots = [root for root in self._framework_roots if trees.is_folder(self._folder, root)]
            if roots and not self._framework_obstacle:
                listing = locations.list_framework_caches(self._folder, roots)
                Record(self._framework_key, roots).write_offer(self._start_offer(FRAMEWORK, listing))

    def _start_offer(self, part: str, listing: trees.Listing) -> Path:
        (offer := self._offer / part).mkdir(parents=True)
        (offer / "listing.json").write_text(json.dumps(listing))
        return offer

    def _offer_downloads(self) -> None:
        needed = locations.downloads_that_server_reads(self._folder, self._plan)
        roots = [root for root in locations.DOWNLOADS if root not in needed and trees.is_folder(self._folder, root)]
        with suppress(OSError):
            (saved := self._offer / DOWNLOADS / "saved").mkdir(parents=True)
            for root in roots:
                trees.move(self._folder, saved, root)
            # A build that began with no downloads has only a few, and they must not replace those that are saved.
            if roots and self._asked_for_downloads:
                Record(self._downloads_key, roots).write_offer(saved.parent)


def _also_writes(path: str) -> str:
    return f"the install also writes {path.removeprefix('app/')[:200]!r}"


def _folders_for_log(part: str, record: Record) -> str:
    folders = [root.removeprefix("app/")[:200] for root in record.roots if root.startswith("app/")]
    return f" ({', '.join(folders[:4])}{', …' if folders[4:] else ''})" if part == FRAMEWORK else ""
