"""Dockerfile apps on real podman, FROM scratch with a static busybox."""

import io
import json
import os
import secrets
import shutil
import tarfile
from pathlib import Path

import psutil
import pytest

from shiponce import programs
from shiponce.orchestrator.local import shut_down
from shiponce.orchestrator.local.images import Images
from shiponce.orchestrator.local.podman import Podman, limit_options
from shiponce.orchestrator.server import running
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import (
    FAILURE_KIND_BUILD,
    FAILURE_KIND_PLATFORM,
    FAILURE_KIND_UNHEALTHY,
    OPERATION_PROMOTE,
    Variable,
)
from tests.support.programs import need
from tests.support.waiting import eventually, until
from tests.system.orchestrator.asking import output, prints, serves, stored

BASE = 'FROM scratch\nCOPY busybox /bin/\nRUN ["/bin/busybox", "--install", "-s", "/bin"]\n'
SERVE = "trap exit TERM; httpd -f -h /www -p $HOST:$PORT & wait"


@pytest.fixture
def image(caller, tmp_path):
    need("podman")
    busybox = need("busybox").read_bytes()

    def upload(steps="", page="page", command=SERVE, base=BASE, more="", **files):
        text = f"{base}{steps}\nCOPY page /www/index.html\n" + (f"CMD {command}\n" if command else "")
        settings = 'build = "chmod +x busybox"\ndockerfile = "Dockerfile"'
        return caller.upload(
            {"shiponce.toml": f"{settings}\n{more}", "Dockerfile": text, "busybox": busybox, "page": page, **files}
        )

    return upload


def in_memory(settings):
    folders = [Path(f"/dev/shm/shiponce-{path.name}") for path in settings.data_dir.glob("servers/instances/*")]
    return [folder for folder in folders if folder.exists()]


async def test_secrets_reach_the_build_and_the_app_and_no_disk(local_settings, caller, image, get):
    secret = f"hunter{secrets.token_hex(4)}"
    values = {"KEY": f' {secret} "#$x ', "PEM": f"{secret}\r\nsecond line\n", "EMPTY": "", "PATH": "/bin"}
    variables = [Variable(name=name, value=value) for name, value in values.items()]
    variables.append(Variable(name="MODE", value="shown", unmasked=True))
    steps = 'ARG MODE KEY\nRUN --mount=type=secret,id=KEY echo "built $MODE [$KEY] $(cat /run/secrets/KEY)"'
    command = f'echo "running $KEY on $HOST"; printf %s "$KEY|$PEM|${{EMPTY-unset}}" > /www/index.html; {SERVE}'
    page = f"{values['KEY']}|{values['PEM']}|"
    async with running(local_settings):
        build = await caller.build(1, await image(steps, command=command), variables=variables).until()
        assert "built shown [] ***" in build.lines and any("ARG KEY is not set" in line for line in build.lines)
        assert (await caller.release(1, build.last.artifact, variables=variables).until()).last.url
        assert (await get()).text == page
        await prints(caller, "running *** on 127.0.0.1")
    assert not stored(local_settings, secret)
    assert not [p for p in psutil.process_iter(["cmdline"]) if secret in " ".join(p.info["cmdline"] or [])]
    [folder] = in_memory(local_settings)
    container = psutil.Process(int((folder / "pid").read_text()))
    shut_down(local_settings.data_dir)
    assert not folder.exists() and not container.is_running()
    async with running(local_settings):
        await serves(get, page)


async def test_limits_hold_and_a_killed_container_comes_back(local_settings, caller, image, get):
    limits = {"container_memory_bytes": 64 << 20, "container_processes": 40}
    async with running(local_settings.model_copy(update=limits)):
        failures = []
        greedy = ["dd if=/dev/zero of=/dev/null bs=200M count=1 || exit", "for i in $(seq 60); do sleep 99 & done"]
        for fence, command in enumerate(greedy, start=1):
            artifact = await caller.built(fence, await image(command=f"{command}; {SERVE}"))
            failures.append((await caller.release(fence, artifact).until()).last.failure)
        assert [failure.kind for failure in failures] == [FAILURE_KIND_UNHEALTHY] * 2
        assert "too much memory" in failures[0].message and "can't fork" in failures[1].message
        await caller.publish(3, await image())
        [folder] = in_memory(local_settings)
        psutil.Process(int((folder / "pid").read_text())).kill()
        await prints(caller, "[shiponce] The app exited with code 137.")
        await serves(get, "page")


async def test_layers_are_cached_per_app_and_go_with_their_releases(serving, local_settings, caller, image, get):
    stages = f"{BASE}RUN echo random $(cat /proc/sys/kernel/random/uuid) | tee /made\n{BASE}COPY --from=0 /made /"

    async def publish(fence, **fields):
        build = await caller.build(fence, await image(page=str(fence), base=stages), **fields).until()
        assert (await caller.release(fence, build.last.artifact, **fields).until()).last.url
        return build.last.artifact, any(line.startswith("random ") for line in build.lines)

    def tags():
        stores = local_settings.data_dir.glob("apps/*/images/store/overlay-images/images.json")
        names = [name for path in stores for each in json.loads(path.read_text()) for name in each.get("names", [])]
        return {name.partition(":")[2].partition("-")[0] for name in names}

    (_, first_ran), (two, second_ran), (three, _) = [await publish(fence) for fence in (1, 2, 3)]
    assert first_ran and not second_ran
    await eventually(lambda: tags() == {two, three})
    await caller.release(4, two).until()
    assert (await get()).text == "2"
    assert (await publish(1, app="other"))[1]
    for app in ("app", "other"):
        assert (await caller.remove(5, app=app).until()).last.removed
    assert not await output(caller)
    await eventually(lambda: not list(local_settings.data_dir.glob("apps/*/images")))
    assert str(local_settings.data_dir.parent) not in Path("/proc/mounts").read_text()


async def test_a_build_without_the_cache_runs_each_step_and_the_old_layers_never_return(serving, caller, image, get):
    step = "RUN --mount=type=cache,target=/kept cat /proc/sys/kernel/random/uuid >> /kept/ids && cp /kept/ids /ids"
    pages = []
    for fence in (1, 2, 3):
        source = await image(step, page=str(fence), command=f"cp /ids /www/index.html; {SERVE}")
        await caller.publish(fence, source, no_cache=fence == 2)
        pages.append((await get()).text.split())
    assert len(pages[1]) == 1 and pages[0][0] not in pages[1] + pages[2]


async def test_an_unchanged_app_is_built_again_from_the_cache_of_a_moved_folder(
    local_settings, caller, image, get, tmp_path
):
    source = await image("RUN echo slow step")
    async with running(local_settings):
        await caller.publish(1, source)
    local_settings.data_dir = local_settings.data_dir.rename(tmp_path / "moved")
    async with running(local_settings):
        await serves(get, "page")
        build = await caller.build(2, source).until()
        assert "slow step" not in build.lines
        assert (await caller.release(2, build.last.artifact).until()).last.url


@pytest.mark.parametrize("gives_up", [False, True])
async def test_layers_are_cached_before_a_first_success(serving, local_settings, caller, image, server, gives_up):
    source = await image("RUN echo slow step\nRUN false")
    builds = [await caller.build(fence, source).until() for fence in (1, 2)]
    assert ["slow step" in build.lines for build in builds] == [True, False]
    if gives_up:
        await caller.publish(3, await server())
    assert (await caller.remove(4).until()).last.removed
    await eventually(lambda: not list(local_settings.data_dir.glob("apps/*/images")))


async def test_a_bad_dockerfile_is_blamed_and_a_stopped_build_leaves_nothing(serving, caller, image, tmp_path):
    config = {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": f"sha256:{'0' * 64}", "size": 2}
    (tmp_path / "manifest.json").write_text(json.dumps({"schemaVersion": 2, "config": config, "layers": []}))
    for fence, (source, said) in enumerate(
        [
            (await image("RUN echo oops; exit 1"), "oops"),
            (await image(command=""), "no CMD"),
            (await caller.upload({"Dockerfile": "FROM scratch\nENV A=é".encode("cp1252")}), "not UTF-8"),
            (await image(base=f"FROM dir:{tmp_path}\n"), "rejected by policy"),
        ],
        start=1,
    ):
        build = await caller.build(fence, source).until()
        assert build.last.failure.kind == FAILURE_KIND_BUILD
        assert said in build.lines or said in " ".join([*build.lines[-2:], build.last.failure.message])
    seconds = f"600.{secrets.randbelow(10**9)}"

    def sleeping():
        return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", seconds]]

    await caller.build(5, await image(f"RUN sleep {seconds}")).until("RUN sleep")
    await eventually(sleeping, interval=0.2)
    await caller.stop(5)
    assert not sleeping() and str(tmp_path) not in Path("/proc/mounts").read_text()


@pytest.mark.parametrize("lack", ["podman", "runtime", "permission"])
async def test_a_host_that_cannot_run_containers_says_what_it_lacks(
    local_settings, caller, image, tmp_path, monkeypatch, lack
):
    said = {"podman": "podman is not installed", "runtime": "missing-runtime", "permission": "SHIPONCE_CONTAINERS"}
    async with running(local_settings.model_copy(update={"containers": lack != "permission"})):
        if lack == "podman":
            monkeypatch.setenv("PATH", os.fspath(tmp_path))
            monkeypatch.setenv("SHIPONCE_CACHE_DIR", "/dev/null/cache")  # Nothing can be fetched into it.
        if lack == "runtime":
            (tmp_path / "containers.conf").write_text('[engine]\nruntime = "missing-runtime"\n')
            monkeypatch.setenv("CONTAINERS_CONF", str(tmp_path / "containers.conf"))
        failure = (await caller.build(1, await caller.upload({"Dockerfile": BASE})).until()).last.failure
        await eventually(lambda: not list(local_settings.data_dir.glob("apps/*/builds/*")))
    assert failure.kind == FAILURE_KIND_PLATFORM and said[lack] in failure.message
    assert str(tmp_path) not in Path("/proc/mounts").read_text()


async def test_the_advice_for_a_host_without_containers_works(local_settings, caller):
    files = {"Dockerfile": BASE, "index.html": "page"}
    async with running(local_settings.model_copy(update={"containers": False})):
        failure = (await caller.build(1, await caller.upload(files)).until()).last.failure
        assert "leave the Dockerfile out" in failure.message
        del files["Dockerfile"]
        await caller.publish(2, await caller.upload(files))


@pytest.mark.timeout(900)
async def test_a_host_without_podman_uses_a_fetched_one(
    local_settings, caller, image, get, tmp_path, monkeypatch, request
):
    source = await image('RUN echo "built" here')
    (path := tmp_path / "bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("podman", "conmon", "runc", "crun"):
            (path / program.name).symlink_to(program)
    monkeypatch.setenv("PATH", str(path))
    async with running(local_settings):
        failure = (await caller.build(1, source).until()).last.failure
        assert failure.kind == FAILURE_KIND_PLATFORM and "the data folder's path has" in failure.message
    shut_down(local_settings.data_dir)

    settings = local_settings.model_copy(update={"data_dir": tmp_path / "plain data é"})
    local_settings.data_dir.rename(settings.data_dir)
    request.addfinalizer(lambda: shut_down(settings.data_dir))
    async with running(settings):
        await caller.publish(2, source)
        assert (await get()).text == "page"
        [folder] = in_memory(settings)
        monitor = psutil.Process(int((folder / "pid").read_text())).parent()
        assert Path(monitor.exe()).is_relative_to(programs.cache_dir().resolve())
        await caller.remove(3).until()
        await eventually(lambda: not folder.exists())
    assert str(tmp_path) not in Path("/proc/mounts").read_text()


def test_a_cleared_store_is_not_made_again_by_a_late_cleanup(tmp_path, monkeypatch):
    conmon = tmp_path / "conmon"
    conmon.write_text(f'#!/bin/sh\nexec {need("conmon")} --exit-delay=2 "$@"\n')  # As on a busy host.
    conmon.chmod(0o755)
    (tmp_path / "containers.conf").write_text(f'[engine]\nconmon_path = ["{conmon}"]\n')
    monkeypatch.setenv("CONTAINERS_CONF", str(tmp_path / "containers.conf"))
    podman = Podman(secrets.token_hex(8))

    def stragglers():
        return [p for p in psutil.process_iter(["cmdline"]) if str(podman.scratch) in " ".join(p.info["cmdline"] or [])]

    podman.reset()
    try:
        (podman.scratch / "image").mkdir()
        shutil.copy(need("busybox"), podman.scratch / "image")
        options = ["--detach", *limit_options(64 << 20), "--rootfs", f"{podman.scratch}/image"]
        podman.call("run", *options, "/busybox", "sleep", "99")
        assert stragglers()
    finally:
        podman.clear()
    until(lambda: not stragglers())
    assert not podman.scratch.exists()


async def test_a_container_is_suspended_resumed_and_purged(local_settings, serving, caller, image, get):
    artifact = await caller.publish(1, await image(page="marker-page"))
    assert (await caller.suspend(2).until()).last.removed
    assert (await get()).status_code == 503 and not list(local_settings.data_dir.glob("servers/instances/*"))
    assert (await caller.release(3, artifact).until()).last.url and (await get()).text == "marker-page"

    [folder] = in_memory(local_settings)
    assert (await caller.purge(4).until()).last.removed
    assert [path for path in stored(local_settings, "marker-page") if "sources" not in path.parts] == []
    assert not folder.exists() and not list(local_settings.data_dir.glob("apps/*/images"))


async def test_a_container_has_data_a_release_step_and_previews(local_settings, caller, image, get):
    steps = (
        "RUN --mount=type=cache,target=/cache echo $(cat /cache/builds) cached; echo {page} >> /cache/builds\n"
        "RUN mkdir /etc; echo app:x:1234:2345::/:/bin/sh > /etc/passwd\nWORKDIR /www\nUSER app"
    )

    def source(page, release='echo \\"$(id -u) $WORD\\" | tee -a store/log'):
        more = f'data = "store"\nrelease = "{release}"'
        return image(steps.format(page=page), page, more=more, **{"store/log": "seed\n"})

    async def log(**where):
        return (await get("/store/log", **where)).text.splitlines()

    def word(value):
        return {"variables": [Variable(name="WORD", value=value)]}

    local_settings.app_disk_bytes, name = 4 << 20, new_preview_name()
    async with running(local_settings):
        live = await caller.built(1, await source("one"))
        release = await caller.release(1, live, **word("first")).until()
        assert "1234 ***" in release.lines and await log() == ["seed", "1234 first"]
        backup = await caller.export_data()
        with tarfile.open(fileobj=io.BytesIO(backup)) as tar:
            assert tar.extractfile("data/log").read() == b"seed\n1234 first\n"

        artifact = await caller.preview(2, await source("two"), name, **word("preview"))
        assert await log(slug=name) == ["seed", "1234 preview"]
        (app_folder,) = local_settings.data_dir.glob("apps/*/")
        assert Images(app_folder, local_settings, of_previews=True).lacks(live)
        assert Images(app_folder, local_settings).lacks(artifact)
        assert (await caller.release(3, artifact, operation=OPERATION_PROMOTE, **word("live")).until()).last.url
        assert (await caller.remove_previews(4).until()).last.removed
        assert (await get()).text == "two" and await log() == ["seed", "1234 first", "1234 live"]

        assert (await caller.import_data(5, await caller.upload_archive(backup)).until()).last.removed
        assert await log() == ["seed", "1234 first"]

        fill = "echo more >> store/log; for n in 1 2 3; do head -c 2000000 /dev/zero > store/$n; done; sleep 600"
        build = await caller.build(6, await source("three", fill)).until()
        assert "one cached" in build.lines  # The preview has added nothing to the cache.
        failure = (await caller.release(6, build.last.artifact).until()).last.failure
        assert failure.release_step_cut_off and "4 MiB of disk space" in failure.message
        assert (await caller.remove(7).until()).last.removed
        await eventually(lambda: not list(app_folder.glob("images*")))
