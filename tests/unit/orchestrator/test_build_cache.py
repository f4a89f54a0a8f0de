"""The build cache's rules, on real folders. Small shell commands stand in for the package managers."""

import asyncio
import errno
import itertools
import os
import shutil
import subprocess
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from shiponce import disk_space
from shiponce.orchestrator import detect
from shiponce.orchestrator.disk.files import names_in
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.local.build_cache import trees
from shiponce.orchestrator.local.build_cache.session import CacheSession
from shiponce.orchestrator.local.build_cache.store import AppCache, Stopped
from shiponce.orchestrator.local.build_cache.upkeep import CacheUpkeep
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.orchestrator.toolchains.provider import Provided
from tests.support.waiting import eventually

INSTALL = "mkdir -p node_modules/a ~/.npm/_cacache && echo a > node_modules/a/index.js && echo >> ~/.npm/_cacache/runs"
COUNT_BUILDS = "mkdir -p .next/cache && echo >> .next/cache/runs"


@dataclass
class Built:
    """A finished build."""

    folder: Path
    artifact: Path
    log: list
    commands: list

    @property
    def installed(self):
        return any(INSTALL in command for command in self.commands)

    def read(self, path):
        return (self.folder / path).read_text()

    def says(self, text):
        return any(text in line for line in self.log)


class App:
    """Builds and releases a server as the local back end does."""

    def __init__(self, folder):
        self.folder, self.numbers, self.max_bytes = folder, itertools.count(), 1 << 30

    @property
    def cache(self):
        return AppCache(self.folder, self.max_bytes, threading.Event())

    async def build(self, files=None, *, also="true", script="", build=COUNT_BUILDS, start="run", **more):
        name = str(next(self.numbers))
        built = Built(self.folder / "builds" / name, self.folder / "artifacts" / name, [], [])
        for folder in (built.folder / "home", built.artifact):
            folder.mkdir(parents=True)
        for path, text in {"package.json": "{}", **(files or {})}.items():
            (file := built.folder / "app" / path).parent.mkdir(parents=True, exist_ok=True)
            file.symlink_to(text) if isinstance(text, Path) else file.write_text(text)
        text = f"{INSTALL} && {also} && {script or 'true'}"
        install = detect.InstallCommand(
            text, inputs=("package.json", "lock"), creates=("node_modules",), if_skipped=script
        )
        install = replace(install, **more.get("install", {}))
        plan = detect.ProcessPlan(
            detected="", origin="", install=(install,), build=(detect.BuildCommand(build),), start=start
        )
        job = SimpleNamespace(
            app_folder=self.folder,
            folder=built.artifact,
            stopping=threading.Event(),
            say=built.log.append,
            variables=more.get("variables", {}),
            no_cache=more.get("no_cache", False),
            is_preview=False,
        )
        sandbox = SimpleNamespace(is_on=more.get("sandboxed", True), host_environment=dict, home_for_apps=Path)
        settings = OrchestratorSettings(orchestrator_token="test-token", max_build_cache_bytes=self.max_bytes)
        toolchains = [Provided(*more.get("toolchain", ("node", "22")))]
        session = CacheSession(job, built.folder, plan, toolchains, sandbox, settings)

        async def run(command):
            built.commands.append(command.text)
            environment = {"PATH": os.defpath, "HOME": str(built.folder / "home")}
            if subprocess.call(["sh", "-c", command.text], cwd=built.folder / "app", env=environment):
                raise BuildFailed(command.text)

        await session.run_commands(run)
        session.offer(keeps_folder=True)
        return built

    def release(self, built):
        self.cache.accept(built.artifact)
        self.cache.update()
        self.cache.make_spares()
        self.cache.empty_trash()
        return built

    async def publish(self, files=None, **more):
        return self.release(await self.build(files, **more))


@pytest.fixture
def app(tmp_path):
    return App(tmp_path / "app")


def inodes(folder):
    return {path.lstat().st_ino for path in folder.rglob("*")}


async def test_an_edit_skips_the_install_and_shares_no_file_with_the_cache_or_another_release(app):
    also = (
        "ln -s a node_modules/b && chmod +x node_modules/a/index.js && mkdir node_modules/empty && echo x > ~/browser"
    )
    first = await app.publish({"index.js": "1"}, also=also)
    second = await app.publish({"index.js": "2"}, also=also)
    assert first.installed and first.says("none are saved yet")
    assert not second.installed and second.says("using installed dependencies")
    assert [second.read(path) for path in ("app/node_modules/b/index.js", "home/browser")] == ["a\n", "x\n"]
    assert os.access(second.folder / "app/node_modules/a/index.js", os.X_OK)
    assert (second.folder / "app/node_modules/empty").is_dir()
    assert [each.read("app/.next/cache/runs") for each in (first, second)] == ["\n", "\n\n"]
    folders = [inodes(each) for each in (first.folder, second.folder, app.cache.folder)]
    assert all(one.isdisjoint(other) for one, other in itertools.combinations(folders, 2))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"files": {"package.json": "{ }"}}, "package.json has changed"),
        ({"files": {"lock": ""}}, "lock has changed"),
        ({"toolchain": ("node", "24")}, "the version of node has changed"),
        ({"variables": {"KEY": "hunter2"}}, "the variable KEY has changed"),
        ({"also": ":"}, "the install command has changed"),
        ({"files": {"node_modules/own.js": ""}}, "the source has its own node_modules"),
        ({"install": {"inputs": ()}}, "a dependency comes from the source's own files"),
        ({"sandboxed": False}, "builds have no sandbox here"),
    ],
)
async def test_a_change_installs_again_from_the_saved_downloads_and_says_why(app, change, reason):
    await app.publish()
    built = await app.publish(**change, build="cp ~/.npm/_cacache/runs installs")
    assert built.installed and built.says(f"not using installed dependencies, because {reason}")
    assert built.read("app/installs") == "\n\n"
    assert not (built.folder / "home/.npm/_cacache").exists()
    assert not [path for path in app.folder.rglob("*.json") if "hunter2" in path.read_text()]


async def test_builds_that_fail_or_never_go_live_change_nothing(app):
    await app.publish()
    spoil = "echo bad | tee node_modules/a/index.js .next/cache/runs"
    with pytest.raises(BuildFailed):
        await app.build(build=f"{spoil}; false")
    await app.build(build=spoil)
    await app.build({"lock": "other"})
    built = await app.publish()
    assert not built.installed
    assert (built.read("app/node_modules/a/index.js"), built.read("app/.next/cache/runs")) == ("a\n", "\n\n")


async def test_what_a_server_adds_is_not_saved(app):
    first = await app.build()
    for path in ("app/node_modules/a/visitors", "app/.next/cache/visitors", "home/visitors"):
        (first.folder / path).write_text("private")
    app.release(first)
    assert not (await app.publish()).installed
    assert not list(app.cache.folder.rglob("visitors"))


@pytest.mark.parametrize("change", ["echo more >> node_modules/a/index.js", "rm -r node_modules/a"])
async def test_dependencies_that_the_build_changes_are_saved_as_they_were_installed(app, change):
    builds = [await app.publish(build=f"cp node_modules/a/index.js seen && {change}") for _ in range(4)]
    assert [each.installed for each in builds] == [True, True, False, False]
    assert builds[1].says("the last build or its server changed 'node_modules/a")
    assert {each.read("app/seen") for each in builds} == {"a\n"}


async def test_the_apps_install_scripts_run_again_on_the_new_source(app):
    script = "mkdir -p generated && cp text generated"
    builds = [await app.publish({"text": text}, script=script) for text in "12"]
    assert [(each.installed, each.read("app/generated/text")) for each in builds] == [(True, "1"), (False, "2")]


@pytest.mark.parametrize(
    ("commands", "reason"),
    [
        ({"script": "mkdir node_modules/once"}, "the app's install scripts failed"),
        ({"also": "touch worker.js"}, "the install also writes 'worker.js'"),
        ({"also": "touch worker.js", "script": ":"}, "the install also writes 'worker.js'"),
    ],
)
async def test_an_install_that_the_cache_cannot_stand_in_for_is_run_in_full(app, commands, reason):
    await app.publish(**commands)
    built = await app.publish(**commands)
    assert built.installed and built.says(reason)


async def test_a_lock_file_that_the_install_updates_comes_back_updated(app):
    # The sizes differ, since both writes may come within one tick of the file system's clock.
    builds = [await app.publish({"lock": "outdated"}, also="echo new > lock") for _ in range(2)]
    assert [(each.installed, each.read("app/lock")) for each in builds] == [(True, "new\n"), (False, "new\n")]


async def test_what_would_make_a_build_stale_is_not_saved(app):
    files = {"Cargo.toml": ""}
    writes = {
        ".next/cache/fetch-cache/answer": "",
        "node_modules/.tmp/emitted.tsbuildinfo": "{}",
        "target/release/program": "",
        "node_modules/.tmp/checked.tsbuildinfo": "affectedFilesPendingEmit",
        "target/release/deps/library": "",
    }
    build = " && ".join(f"mkdir -p $(dirname {path}) && echo {text} > {path}" for path, text in writes.items())
    await app.publish(files, build=build)
    built = await app.publish(files, build=":")
    assert [(built.folder / "app" / path).exists() for path in writes] == [False, False, False, True, True]


@pytest.mark.parametrize("name", ["a.tgz", "vendor/a-1.0.tar.gz", "a-1.0.zip"])
async def test_downloads_are_not_used_once_a_local_archive_has_changed(app, name):
    await app.publish({name: "1"})
    built = await app.publish({name: "2", "lock": ""})
    assert built.says(f"not using package downloads, because {name} has changed")


@pytest.mark.parametrize("name", ["package-lock.json", "web/package.json", "patches/a.patch"])
async def test_earlier_output_follows_the_packages_even_if_the_app_has_its_own_install(app, name):
    own = {"inputs": (), "creates": ()}
    builds = [await app.publish({name: text}, install=own) for text in ("{}", "{}", "{ }")]
    assert [each.read("app/.next/cache/runs") for each in builds] == ["\n", "\n\n", "\n"]
    assert builds[2].says(f"not using earlier build output, because {name} has changed")


@pytest.mark.parametrize(
    ("files", "install"),
    [({}, {"inputs": ()}), ({"package.json": '{"dependencies": {"a": "file:a"}}'}, {"inputs": (), "creates": ()})],
)
async def test_earlier_output_is_not_used_with_a_package_that_is_copied_from_the_source(app, files, install):
    builds = [await app.publish(files, install=install) for _ in range(2)]
    assert builds[1].read("app/.next/cache/runs") == "\n"


async def test_earlier_output_is_not_used_with_uploaded_packages(app):
    builds = [await app.publish({"node_modules/own/index.js": text}) for text in "12"]
    assert builds[1].read("app/.next/cache/runs") == "\n"


async def test_a_file_that_the_install_replaces_with_a_folder_is_replaced_by_the_cache_too(app):
    more = {"also": "rm .venv && mkdir .venv && echo a > .venv/a", "install": {"creates": ("node_modules", ".venv")}}
    builds = [await app.publish({".venv": "my-environment"}, **more) for _ in range(2)]
    assert [(each.installed, each.read("app/.venv/a")) for each in builds] == [(True, "a\n"), (False, "a\n")]


async def test_a_server_keeps_the_virtual_environment_that_poetry_made_beside_its_downloads(app):
    built = await app.publish(build="cd && mkdir -p .cache/pypoetry/virtualenvs .cache/pypoetry/artifacts")
    assert names_in(built.folder / "home/.cache/pypoetry") == ["virtualenvs"]


@pytest.mark.parametrize(("start", "stays"), [("bin/server", False), ("go run .", True)])
async def test_a_server_keeps_only_the_downloads_that_it_reads(app, start, stays):
    built = await app.publish(build="mkdir -p ~/go/pkg/mod", start=start, toolchain=("go", "1"))
    assert (built.folder / "home/go/pkg").exists() == stays


async def test_a_publish_without_the_cache_reads_nothing_and_replaces_everything(app):
    await app.publish()
    built = await app.publish(no_cache=True, build="cp ~/.npm/_cacache/runs installs")
    assert built.installed and built.read("app/installs") == "\n" and not (built.folder / "app/.next").exists()
    later = await app.publish()
    assert not later.installed and later.read("app/.next/cache/runs") == "\n"


async def test_what_was_made_from_an_old_secret_goes_even_if_nothing_replaces_it(app):
    await app.publish(also="touch node_modules/secret", build="mkdir -p .next/cache && touch .next/cache/secret")
    assert len(list(app.cache.folder.rglob("secret"))) == 4
    await app.publish(variables={"KEY": "new"}, install={"inputs": ()}, build=":")
    assert not list(app.cache.folder.rglob("secret"))


async def test_a_part_that_does_not_fit_is_left_out(app):
    app.max_bytes = 1 << 20
    for _ in range(2):
        built = await app.publish(build="mkdir -p .next/cache && truncate -s 600K .next/cache/large")
    assert not built.installed and built.says("larger than its limit of 1 MiB")
    assert not list(app.cache.folder.rglob("large"))
    app.max_bytes = 0
    built = await app.publish()
    assert built.installed and not built.log and not list(app.cache.folder.rglob("index.js"))


async def test_nothing_is_saved_on_a_disk_that_is_nearly_full(app, monkeypatch):
    monkeypatch.setattr(disk_space, "LOW_BYTES", 1 << 60)
    await app.publish()
    assert (await app.publish()).says("the platform's disk is nearly full")


async def test_the_cache_survives_a_move_but_not_a_copy_or_a_reboot(app, tmp_path, monkeypatch):
    await app.publish()
    app.folder = app.folder.rename(tmp_path / "moved")
    assert not (await app.publish()).installed
    app.folder = shutil.copytree(app.folder, tmp_path / "restored", ignore=shutil.ignore_patterns("node_modules"))
    assert (await app.publish()).installed
    assert not (await app.publish()).installed
    monkeypatch.setattr(psutil, "boot_time", lambda: 1)
    assert (await app.publish()).says("the host has restarted")


async def test_a_build_finishes_the_saving_that_a_crash_interrupted(app):
    app.cache.accept((await app.build()).artifact)
    (app.cache.folder / "new-half-made").mkdir()
    assert not (await app.publish()).installed
    assert {path.name for path in app.cache.folder.iterdir()} == {"installed", "framework", "downloads"}


async def test_a_restart_between_two_parts_loses_neither(app, monkeypatch):
    app.cache.accept((await app.build()).artifact)

    def stop_once_installed_is_saved(cache):
        if (cache.folder / "installed").exists():
            raise Stopped

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(AppCache, "raise_if_stopped", stop_once_installed_is_saved)
        app.cache.update()
    built = await app.publish()
    assert not built.installed and built.read("app/.next/cache/runs") == "\n\n"


async def test_a_publish_without_the_cache_replaces_what_is_still_being_saved(app, monkeypatch):
    also = "cp version node_modules"
    app.cache.accept((await app.build({"version": "old"}, also=also)).artifact)
    fresh = await app.build({"version": "new"}, also=also, no_cache=True)
    with monkeypatch.context() as patch:
        patch.setattr(AppCache, "raise_if_stopped", lambda cache: cache.accept(fresh.artifact))
        app.cache.update()
    built = await app.publish({"version": "newest"}, also=also)
    assert not built.installed and built.read("app/node_modules/version") == "new"


async def test_an_offer_from_before_a_reboot_is_not_saved(app, monkeypatch):
    app.cache.accept((await app.build()).artifact)
    monkeypatch.setattr(psutil, "boot_time", lambda: 1)
    built = await app.publish()
    assert built.installed and built.says("not using package downloads, because the host has restarted")


async def test_a_cache_that_cannot_take_the_live_builds_offer_is_dropped(tmp_path, monkeypatch):
    app = App(tmp_path / "apps/app")
    await app.publish()
    fresh = await app.build(no_cache=True)
    upkeep = CacheUpkeep(OrchestratorSettings(orchestrator_token="test-token", data_dir=tmp_path))

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(AppCache, "accept", fail)
    await upkeep.after_switch(SimpleNamespace(app_folder=app.folder, folder=fresh.artifact, project_id="app"))
    await upkeep.close()
    assert (await app.build()).installed


async def test_a_cache_does_not_look_unused_because_its_trash_has_just_been_deleted(app, monkeypatch):
    await app.publish()
    used_at, listed = app.cache.last_used(), names_in(app.cache.folder)
    monkeypatch.setattr("shiponce.orchestrator.disk.files.names_in", lambda _: ["trash-gone", *listed])
    assert app.cache.last_used() == used_at > 0


async def test_the_sweep_drops_an_unused_cache_and_replaces_the_spare_of_a_used_one(tmp_path):
    used, unused = App(tmp_path / "apps/used"), App(tmp_path / "apps/unused")
    for app in (used, unused):
        await app.publish()
    await used.build()
    for part in unused.cache.folder.iterdir():
        os.utime(part, (1, 1))
    upkeep = CacheUpkeep(OrchestratorSettings(orchestrator_token="test-token", data_dir=tmp_path))
    sweeping = asyncio.create_task(upkeep.keep_sweeping())
    await eventually((used.cache.folder / "installed/spare").exists)
    await upkeep.close()
    sweeping.cancel()
    await asyncio.wait([sweeping])
    assert not (await used.build()).installed
    assert (await unused.build()).says("they were not used for 14 days")


async def test_a_damaged_record_only_costs_an_install(app):
    await app.publish()
    (app.cache.folder / "installed/record.json").write_text('{"key": ')
    assert [(await app.publish()).installed for _ in range(2)] == [True, False]


async def test_links_lead_the_cache_nowhere(app, tmp_path):
    (outside := tmp_path / "outside/cache").mkdir(parents=True)
    (outside / "private").touch()
    await app.publish()
    await app.publish({".next": outside.parent}, build=f"ln -s {outside} node_modules/.cache")
    assert list(outside.iterdir()) == [outside / "private"]
    assert not list(app.cache.folder.rglob("private"))


def test_a_folder_that_became_a_link_after_it_was_listed_is_not_copied(tmp_path):
    (tmp_path / "base/a/b").mkdir(parents=True)
    (tmp_path / "base/a/b/file").touch()
    listing = trees.listing(tmp_path / "base", ["a"])
    (tmp_path / "base/a/b").symlink_to((tmp_path / "base/a/b").rename(tmp_path / "outside"))
    with pytest.raises(trees.Changed):
        trees.copy_listed(tmp_path / "base", listing, tmp_path / "copy", lambda: None)
    assert not list((tmp_path / "copy").rglob("file"))
