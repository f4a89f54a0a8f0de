"""The `shiponce-client` distribution: built as a user would build it, and installed by pip in new environments."""

import asyncio
import json
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path
from subprocess import PIPE

import pytest

from shiponce.client import AsyncClient
from tests.support.cluster import TOKEN
from tests.support.paths import REPOSITORY
from tests.support.released import TODAY, Environment
from tests.support.stack import environment

PROJECT = REPOSITORY / "clients" / "python"
METADATA = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
MAX_INSTALLED_BYTES = 35_000_000

# What a backend has installed, and the modules that it imports from those packages.
BACKENDS = {
    "oldest": ([dependency.replace(">=", "==") for dependency in METADATA["dependencies"]], []),
    "protobuf 5 and frameworks": (
        ["protobuf==5.*", "grpcio==1.66.*", "sqlalchemy==2.0.*", "fastapi==0.115.*", "mcp==1.*"],
        ["sqlalchemy", "fastapi", "mcp"],
    ),
    "protobuf 6": (["protobuf==6.*"], []),
}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(project, target, folder):
    succeed(sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder, cwd=project)
    [built] = folder.iterdir()
    return built


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pip(venv, *arguments):
    return succeed(sys.executable, "-m", "pip", "--python", venv.python, "--disable-pip-version-check", *arguments)


def installed(venv):
    return {package["name"].lower(): package["version"] for package in json.loads(pip(venv, "list", "--format=json"))}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(PROJECT, "wheel", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def root_wheel(tmp_path_factory):
    return build(REPOSITORY, "wheel", tmp_path_factory.mktemp("root-wheel"))


@pytest.fixture
def venv(tmp_path):
    (venv := Environment(tmp_path / "venv")).create()
    return venv


@pytest.fixture
async def run_backend(cluster, venv, tmp_path):
    """Runs backend_program.py in `venv` against a real replica. It must pack a folder exactly as today's SDK does."""
    replica = await cluster.replica(max_source_bytes=2 << 20)
    app = tmp_path / "app"
    (app / "cache").mkdir(parents=True)
    for name, text in {"index.html": "hello", ".gitignore": "cache/\n*.log\n", "cache/a": "", "b.log": ""}.items():
        (app / name).write_text(text)

    async def run_backend(*modules):
        command = (venv.python, "-I", Path(__file__).with_name("backend_program.py"), app, *modules)
        env = environment(publish_address=replica.address, token=TOKEN)
        program = await asyncio.create_subprocess_exec(*command, env=env, stdin=PIPE, stdout=PIPE)
        assert await program.stdout.readline() == b"hold the next build\n"
        cluster.orchestrator.hold_builds = True
        digest, _ = await program.communicate(b"go on\n")
        assert program.returncode == 0 and len(cluster.orchestrator.releases) == 1
        async with AsyncClient(replica.address, token=TOKEN) as client:
            assert digest.decode().strip() == (await client.upload(app)).archive_digest

    return run_backend


def test_the_wheel_has_the_sdk_and_the_contract_of_the_root_wheel_and_nothing_else(wheel, root_wheel):
    shared = {n: data for n, data in contents(root_wheel).items() if n.startswith(("shiponce/client/", "shiponce/v1/"))}
    assert {name: data for name, data in contents(wheel).items() if ".dist-info/" not in name} == shared
    assert {"shiponce/client/py.typed", "shiponce/v1/py.typed", "shiponce/v1/publish_pb2.pyi"} <= shared.keys()


def test_the_root_wheel_has_the_same_version_and_does_not_need_the_client(wheel, root_wheel):
    assert wheel.name.split("-")[1] == root_wheel.name.split("-")[1]
    [metadata] = [data.decode() for name, data in contents(root_wheel).items() if name.endswith("/METADATA")]
    requirements = [line for line in metadata.splitlines() if line.startswith("Requires-Dist:")]
    assert requirements and not [line for line in requirements if "shiponce" in line]


def test_the_source_archive_builds_the_same_wheel_outside_the_repository(wheel, tmp_path):
    with tarfile.open(build(PROJECT, "sdist", tmp_path / "sdist")) as archive:
        archive.extractall(tmp_path / "unpacked")
    [project] = (tmp_path / "unpacked").iterdir()
    assert contents(build(project, "wheel", tmp_path / "wheel")) == contents(wheel)


async def test_it_is_small_and_works_with_the_newest_dependencies(wheel, venv, run_backend):
    await asyncio.to_thread(pip, venv, "install", wheel)
    size = sum(path.stat().st_size for path in venv.packages.rglob("*") if path.is_file())
    print(f"{size / 1e6:.1f} MB: {installed(venv)}")
    assert size <= MAX_INSTALLED_BYTES
    await run_backend()


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="These old versions of grpcio have no wheel for this Python.")
@pytest.mark.parametrize(("packages", "modules"), BACKENDS.values(), ids=BACKENDS)
async def test_it_works_beside_the_packages_of_a_backend(wheel, venv, run_backend, packages, modules):
    # pip refuses this command if the client cannot be installed together with these versions.
    await asyncio.to_thread(pip, venv, "install", "--no-compile", wheel, *packages)
    await run_backend(*modules)


@pytest.mark.skipif(sys.platform != "linux", reason="The program uses Linux's scheduling policies.")
async def test_a_script_exits_on_a_grpcio_that_can_hang_at_exit(wheel, venv, replica):
    await asyncio.to_thread(pip, venv, "install", "--no-compile", wheel, "grpcio==1.66.*")
    command = (venv.python, "-I", Path(__file__).with_name("exiting_program.py"))
    env = environment(publish_address=replica.address, token=TOKEN)
    await asyncio.to_thread(succeed, *command, env=env, timeout=60)


@pytest.mark.parametrize("removed", ["shiponce", "shiponce-client"])
def test_the_documented_repair_after_removing_one_of_the_two_distributions(wheel, root_wheel, venv, removed):
    """Both own the SDK's files, and pip deletes a file even if another distribution also installed it."""
    venv.borrow(TODAY.packages)
    pip(venv, "install", "--no-deps", "--no-compile", "--ignore-installed", wheel, root_wheel)
    succeed(venv.python, "-I", "-m", "shiponce.cli", "apps", "--help")

    pip(venv, "uninstall", "--yes", removed)
    use_sdk = (venv.python, "-I", "-c", "from shiponce.client import Client")
    assert run(*use_sdk).returncode == 1
    if removed == "shiponce-client":
        broken = run(venv.python, "-I", "-m", "shiponce.cli", "apps")
        assert broken.returncode == 1 and "Traceback" not in broken.stderr
        assert "pip install --force-reinstall --no-deps" in broken.stderr

    kept = wheel if removed == "shiponce" else root_wheel
    pip(venv, "install", "--force-reinstall", "--no-deps", "--no-compile", kept)
    succeed(*use_sdk)
