"""Limits on real builds and apps, in this machine's real cgroups."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from structlog.testing import capture_logs

from shiponce.dev.checks import Verdict, check_limits
from shiponce.orchestrator.limits import hierarchy
from shiponce.orchestrator.limits.cgroup import cpu_shares
from shiponce.orchestrator.limits.enforcer import Enforcer
from shiponce.orchestrator.limits.processes import family, use_more_memory
from shiponce.orchestrator.limits.spec import Limits
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.server import running
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_UNHEALTHY
from tests.support.programs import need, unavailable
from tests.support.waiting import eventually, until
from tests.system.orchestrator.asking import output, serves

HERE = Path(__file__).parent
SMALL = {"memory_bytes": 128 << 20, "processes": 100, "disk_bytes": 32 << 20}
MEMORY, PROCESSES, DISK = "128 MiB of memory", "100 processes and threads", "32 MiB of disk space"
SETTINGS = {MEMORY: "MEMORY_BYTES", PROCESSES: "PROCESSES", DISK: "DISK_BYTES"}
DISK_HOGS = ("files", "empty_files", "deleted_files", "one_file", "fallocate", "many_fallocates", "spread")
# Starts the hog when the test creates the file `go`, and not again after a restart.
HOG_ON_REQUEST = "(until test -e go; do sleep 0.05; done; mv go hog; python3 hog.py $(cat hog)) & python3 server.py"


@pytest.fixture
def cgroups(tmp_path):
    if warning := hierarchy.prepare(tmp_path):
        unavailable(warning)


@pytest.fixture
def local_settings(local_settings):
    limits = {f"{kind}_{name}": value for kind in ("build", "app") for name, value in SMALL.items()}
    return local_settings.model_copy(update={**limits, "container_build_memory_bytes": 64 << 20, "sandbox": "required"})


@pytest.fixture
def app(caller):
    files = {"server.py": (HERE / "sample_server.py").read_text(), "hog.py": (HERE / "hog.py").read_text()}

    def upload(start="python3 server.py", **more):
        settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in {"start": start, **more}.items())
        return caller.upload({"shiponce.toml": settings, "page": "page", **files})

    return upload


def names_limit(message, kind, limit):
    return (
        f"The {kind} exceeded its limit of {limit}" in message
        and f"SHIPONCE_{kind.upper()}_{SETTINGS[limit]}" in message
    )


def cgroups_of(pid):
    """The folders of the cgroups of ours that hold this process."""
    names = {line.rpartition("/")[2] for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()}
    ours = [name for name in names if name.startswith(("shiponce-app-", "shiponce-build-"))]
    return [parent / name for parent in set(hierarchy.find().parents.values()) for name in ours]


def folder_of(settings, artifact):
    [folder] = settings.data_dir.glob(f"apps/*/builds/{artifact}/app")
    return folder


def ask_for(folder, hog):
    (folder / "next").write_text(hog)
    (folder / "next").rename(folder / "go")


async def says(caller, text, times=1):
    async def has_said():
        lines = [line for line in await output(caller) if text in line]
        return lines[-1] if len(lines) >= times else None

    return await eventually(has_said, interval=0.1)


async def test_a_greedy_build_fails_by_name_and_a_neighbour_serves(cgroups, serving, local_settings, caller, app, get):
    await caller.publish(1, await app(), app="neighbour")
    hogs = {"memory": MEMORY, "files_in_memory": MEMORY, "forks": PROCESSES, **dict.fromkeys(DISK_HOGS, DISK)}
    for fence, (hog, limit) in enumerate(hogs.items(), start=1):
        failure = (await caller.build(fence, await app(build=f"python3 hog.py {hog}")).until()).last.failure
        assert failure.kind == FAILURE_KIND_BUILD and names_limit(failure.message, "build", limit), (hog, failure)
        assert (await get(slug="neighbour")).text == "page"
    await eventually(lambda: len(list(local_settings.data_dir.glob("apps/*/builds/*"))) == 1)


async def test_a_build_that_starts_past_its_disk_limit_is_ended(serving, caller):
    source = await caller.upload({"shiponce.toml": 'build = "sleep 600"\noutput = "."', "large": "x" * (33 << 20)})
    assert names_limit((await caller.build(1, source).until()).last.failure.message, "build", DISK)


async def test_a_greedy_dockerfile_fails_by_name(cgroups, serving, caller):
    need("podman")
    base = 'FROM scratch\nCOPY busybox /bin/\nRUN ["/bin/busybox", "--install", "-s", "/bin"]\n'
    files = {"shiponce.toml": 'build = "chmod +x busybox"\ndockerfile = "Dockerfile"'}
    files["busybox"] = need("busybox").read_bytes()
    steps = {
        "for n in $(seq 200); do sleep 120 & done; wait": PROCESSES,
        "for n in $(seq 100); do head -c 1000000 /dev/zero > file$n; done; sleep 120": DISK,
    }
    for fence, (step, limit) in enumerate(steps.items(), start=1):
        source = await caller.upload({**files, "Dockerfile": f"{base}RUN echo began; {step}\nCMD true\n"})
        build = await caller.build(fence, source).until()
        assert "began" in build.lines and names_limit(build.last.failure.message, "build", limit), build
    hog = f"{base}RUN dd if=/dev/zero of=/dev/null bs=200M count=1\nCMD true\n"
    build = await caller.build(3, await caller.upload({**files, "Dockerfile": hog})).until()
    message = build.last.failure.message
    assert "64 MiB of memory" in message and "SHIPONCE_CONTAINER_BUILD_MEMORY_BYTES" in message, build.lines


async def test_a_build_that_ends_well_is_still_held_to_its_limits(cgroups, serving, caller, app):
    commands = {"python3 hog.py memory; true": MEMORY, "fallocate -l 20M a && fallocate -l 20M b": DISK}
    for fence, (command, limit) in enumerate(commands.items(), start=1):
        failure = (await caller.build(fence, await app(build=command)).until()).last.failure
        assert names_limit(failure.message, "build", limit), failure


async def test_what_only_looks_large_is_within_the_limits(cgroups, serving, caller, app):
    links = "fallocate -l 20M a && ln a b && ln a c && ln -s /usr d"
    page_cache = "for n in $(seq 20); do head -c 10M /dev/zero > e; cat e > /dev/null; rm e; done"
    await caller.publish(1, await app(build=f"{links} && truncate -s 30M sparse && {page_cache}"))
    failure = (await caller.build(2, await app(build="echo File too large; kill -9 $$")).until()).last.failure
    assert failure.kind == FAILURE_KIND_BUILD and "limit" not in failure.message


async def test_a_greedy_release_is_unhealthy_and_the_live_one_serves(cgroups, serving, caller, app, get):
    await caller.publish(1, await app())
    for fence, (hog, limit) in enumerate({"memory": MEMORY, "forks": PROCESSES, "files": DISK}.items(), start=2):
        artifact = await caller.built(fence, await app(f"python3 hog.py {hog}"))
        failure = (await caller.release(fence, artifact).until()).last.failure
        assert failure.kind == FAILURE_KIND_UNHEALTHY and names_limit(failure.message, "app", limit), (hog, failure)
        assert (await get()).text == "page"


@pytest.mark.parametrize(("hog", "limit"), [("memory", MEMORY), ("forks", PROCESSES), ("deleted_files", DISK)])
async def test_a_live_app_is_told_and_restarted(cgroups, serving, local_settings, caller, app, get, hog, limit):
    await caller.publish(1, await app(), app="neighbour")
    ask_for(folder_of(local_settings, await caller.publish(1, await app(HOG_ON_REQUEST))), hog)
    assert names_limit(await says(caller, "exceeded its limit"), "app", limit)
    assert (await get(slug="neighbour")).text == "page"
    await serves(get, "page")


async def test_a_live_disk_filler_stays_down_until_it_is_published_again(serving, local_settings, caller, app, get):
    await caller.publish(1, await app(), app="neighbour")
    folder = folder_of(local_settings, await caller.publish(1, await app(HOG_ON_REQUEST)))
    ask_for(folder, "files")
    assert names_limit(await says(caller, "exceeded its limit", times=2), "app", DISK)
    assert (folder / "file0").exists()
    assert (await get(slug="neighbour")).text == "page"
    await caller.publish(2, await app())
    assert (await get()).text == "page"


async def test_an_app_that_is_past_its_disk_limit_starts_once_the_limit_is_lifted(local_settings, caller, app, get):
    async with running(local_settings):
        artifact = await caller.publish(1, await app(build="fallocate -l 20M db"))
    shut_down(local_settings.data_dir)
    async with running(local_settings.model_copy(update={"app_disk_bytes": 16 << 20})):
        await says(caller, "exceeded its limit of 16 MiB of disk space", times=2)
        assert not list(local_settings.data_dir.glob("servers/instances/*/pid"))
    assert (folder_of(local_settings, artifact) / "db").exists()
    shut_down(local_settings.data_dir)
    async with running(local_settings.model_copy(update={"app_disk_bytes": 0})):
        await serves(get, "page")


async def test_an_app_from_before_there_were_limits_gets_none_until_it_is_built_again(local_settings, caller, app, get):
    async with running(local_settings):
        artifact = await caller.publish(1, await app(build="fallocate -l 20M db"))
    shut_down(local_settings.data_dir)
    [instance] = local_settings.data_dir.glob("servers/instances/*/instance.json")
    [recipe] = local_settings.data_dir.glob("apps/*/artifacts/*/server.json")
    for path in (instance, recipe):
        path.write_text(path.read_text().replace(',"has_limits":true', ""))
    async with running(local_settings.model_copy(update={"app_disk_bytes": 16 << 20})):
        await serves(get, "page")
        assert (await caller.release(2, artifact).until()).last.url
        rebuilt = await caller.built(3, await app(build="fallocate -l 20M db"))
        assert "exceeded its limit" in (await caller.release(3, rebuilt).until()).last.failure.message


async def test_cgroups_have_their_weights_and_go_with_their_work(cgroups, local_settings, caller, app, processes):
    def weight(folders):
        if files := [folder / "cpu.weight" for folder in folders if (folder / "cpu.weight").exists()]:
            return cpu_shares(int(files[0].read_text()))
        return next(int((folder / "cpu.shares").read_text()) for folder in folders if (folder / "cpu.shares").exists())

    def are_gone(folders):
        return not any(folder.exists() for folder in folders)

    def sleeping_build():
        found = psutil.process_iter(["cmdline"])
        return next((each for each in found if each.info["cmdline"] == ["sleep", marker]), None)

    marker = f"600.{os.getpid()}"
    async with running(local_settings.model_copy(update={"app_cpu_weight": 300})):
        await caller.publish(1, await app())
        first = cgroups_of(processes()[0].pid)
        assert weight(first) == cpu_shares(300)
        assert all(folder.exists() for folder in first)
        [keeper] = processes("shiponce.orchestrator.local.keeper")
        keeper.kill()
        await eventually(lambda: are_gone(first) and processes())
        second = cgroups_of(processes()[0].pid)
        await caller.publish(2, await app())
        await eventually(lambda: are_gone(second))
        live = cgroups_of(processes()[0].pid)

        build = await caller.build(3, await app(build=f"sleep {marker}")).until("$ sleep")
        abandoned = cgroups_of((await eventually(sleeping_build)).pid)
        assert weight(abandoned) == cpu_shares(50)
        psutil.Process(int(abandoned[0].name.split("-")[2])).kill()  # This is the build's worker.
        await build.until()
        await eventually(lambda: not sleeping_build())
        await caller.build(4, await app(build=f"sleep {marker}")).until("$ sleep")
        building = cgroups_of((await eventually(sleeping_build)).pid)
        assert are_gone(abandoned)
    assert second and live
    shut_down(local_settings.data_dir)
    assert are_gone([*live, *building])


async def test_doctor_and_the_log_say_when_cgroups_cannot_be_used(cgroups, local_settings, monkeypatch):
    async with running(local_settings):
        assert check_limits(local_settings)[0] == Verdict.OK
    monkeypatch.setattr(hierarchy, "_own_cgroups", dict)
    with capture_logs() as logs:
        async with running(local_settings):
            verdict, message = check_limits(local_settings)
    assert verdict == Verdict.WARNING and "cannot use cgroups" in message and "systemd" in message
    assert message in [entry.get("reason") for entry in logs]


def run_hog(hog, folder, before=lambda pid: None):
    """Runs the hog with no sandbox once `before` has returned, and returns the enforcer's message."""
    enforcer = Enforcer(Limits("app", **SMALL), [folder])
    try:
        enforcer.open()
        assert not enforcer.exceeded_at_start()
        command = enforcer.wrap(["sh", "-c", 'echo; read go; exec "$@"', "sh", sys.executable, HERE / "hog.py", hog])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes) as process:
            enforcer.watch(process.pid)
            process.stdout.readline()
            before(process.pid)
            process.stdin.close()
            process.wait()
            with suppress(ProcessLookupError):  # Keepers and builds also do this, in case of a late fork.
                os.killpg(process.pid, signal.SIGKILL)
        return f"The app {enforcer.finish(process.returncode, '')}."
    finally:
        enforcer.close()


@pytest.mark.parametrize(("hog", "limit"), [("memory", MEMORY), ("forks", PROCESSES)])
def test_without_cgroups_a_hog_is_found_by_measuring(tmp_path, monkeypatch, hog, limit):
    monkeypatch.setattr(hierarchy, "_own_cgroups", dict)
    assert names_limit(run_hog(hog, tmp_path), "app", limit)


def test_a_limit_that_was_reset_is_restored(cgroups, tmp_path):
    def reset(pid):
        [file] = [folder / "pids.max" for folder in cgroups_of(pid) if (folder / "pids.max").exists()]
        file.write_text("max")
        until(lambda: file.read_text() == "100\n")

    assert names_limit(run_hog("forks", tmp_path, reset), "app", PROCESSES)


def test_memory_that_processes_share_counts_once():
    code = "import os, sys; data = b'x' * (50 << 20); os.fork(); os.fork(); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.read(4) == b"\n" * 4
        pids = family(parent.pid)
        assert len(pids) == 4
        assert use_more_memory(pids, 50 << 20) and not use_more_memory(pids, 100 << 20)


@pytest.mark.parametrize(
    ("cgroup", "is_usable"),
    [
        ("user.slice/user-1000.slice/user@1000.service/app.slice/run-r1f.scope", True),
        ("user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-1f.scope", False),
        ("system.slice/run-r1f.scope", False),
    ],
)
def test_of_the_cgroups_that_systemd_has_not_marked_only_a_users_scope_is_used(
    tmp_path, monkeypatch, cgroup, is_usable
):
    (folder := tmp_path / cgroup).mkdir(parents=True)
    (folder / "cgroup.controllers").write_text("cpu memory pids")
    monkeypatch.setattr(hierarchy, "_SYSTEMD_RUNS", tmp_path)
    monkeypatch.setattr(hierarchy, "_own_cgroups", lambda: {"": folder})
    assert ("has not delegated" not in hierarchy.find().warning()) == is_usable


def test_on_v2_the_services_get_no_more_cpu_than_an_app(tmp_path, monkeypatch):
    """They include the keepers, whose work an app decides by how much it prints."""
    (services := tmp_path / "shiponce-services").mkdir()
    for name, text in {"controllers": "cpu memory pids", "type": "domain", "procs": ""}.items():
        (tmp_path / f"cgroup.{name}").write_text(text)
    monkeypatch.setattr(hierarchy, "_SYSTEMD_RUNS", tmp_path / "no systemd")
    monkeypatch.setattr(hierarchy, "_own_cgroups", lambda: {"": services})
    assert not hierarchy.prepare(tmp_path)
    assert (tmp_path / "cgroup.subtree_control").read_text() == "+memory +pids +cpu"
    assert not (services / "cpu.weight").exists()
