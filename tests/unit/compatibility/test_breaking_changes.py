"""The compatibility check, run on an edited copy of the release, reports each break and nothing else."""

import shutil

import griffe
import pytest

from tests.compatibility import protos, python_api
from tests.compatibility.__main__ import main
from tests.support import released


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    released.unpack(folder)
    return folder


@pytest.fixture
def today(release, tmp_path):
    return shutil.copytree(release, tmp_path / "today")


@pytest.fixture
def code(today):
    return today / "services/shiponce"


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def inherit_get_app(code, signature):
    """Replaces the wrapped `Client.get_app` with an ordinary method of a base class."""
    blocking = code / "client/blocking.py"
    edit(blocking, "    get_app = _method(queries.get_app)\n", "")
    edit(blocking, "class Client:", f"class Queries:\n    {signature}: ...\n\n\nclass Client(Queries):")


def test_a_renumbered_field_and_a_removed_rpc_are_reported(release, today):
    edit(today / "protos/shiponce/v1/publish.proto", "string project_id = 1;", "string project_id = 999;")
    edit(today / "protos/shiponce/v1/publish.proto", "rpc GetApp(", "rpc FetchApp(")
    report = "\n".join(protos.breaking_changes(release, today))
    assert 'field "1" with name "project_id" on message "PublishRequest" was deleted' in report
    assert 'RPC "GetApp" on service "PublishService" was deleted' in report


def test_a_new_field_is_compatible(release, today):
    edit(today / "protos/shiponce/v1/publish.proto", "message App {", "message App {\n  string note = 999;")
    assert protos.breaking_changes(release, today) == []


def test_each_break_of_the_python_api_is_reported(release, today, code):
    inherit_get_app(code, "def get_app(self, project: str) -> object")
    edit(code / "client/__init__.py", "from shiponce.client.naming import name_for\n", "")
    edit(code / "client/blocking.py", "    rename = _method(changes.rename)\n", "")
    edit(code / "client/queries.py", "max_lines: int = 0", "max_lines: int = 5")
    edit(code / "client/asynchronous.py", "async def close(", "def close(")
    edit(code / "client/errors.py", "class BadSource(ShiponceError)", "class BadSource(Exception)")
    edit(code / "client/results.py", "    joined: bool = False", "    joined: bool")
    edit(code / "orchestrator/disk/job.py", "self.slug = ", "self.name = ")
    (code / "dev/postgres.py").rename(code / "dev/database.py")
    (code / "orchestrator/kubernetes/builder/__main__.py").unlink()
    (code / "orchestrator/local/keeper.py").unlink()
    (today / "generated/shiponce/v1/errors_pb2_grpc.py").unlink()
    (today / "generated/shiponce/v1/errors_pb2_grpc.pyi").unlink()

    assert [line.removeprefix("shiponce.") for line in python_api.breaking_changes(release, today)] == [
        "client.asynchronous.AsyncClient.close: Function was changed between blocking and async",
        "client.asynchronous.AsyncClient.get_output(max_lines): Parameter default was changed",
        "client.blocking.Client.get_output(max_lines): Parameter default was changed",
        "client.blocking.Client.rename: Public object was removed",
        "client.blocking.Queries.get_app(project): Parameter was added as required",
        "client.blocking.Queries.get_app(project_id): Parameter was removed",
        "client.errors.BadSource.code: Public object was removed",
        "client.errors.BadSource: Base class was removed: ShiponceError",
        "client.name_for: Public object was removed",
        "client.results.Started.__init__(joined): Parameter is now required",
        "dev.postgres: Public module was removed",
        "orchestrator.disk.job.Job.slug: Public object was removed",
        "orchestrator.kubernetes.builder: It can no longer be started with python -m",
        "orchestrator.local.keeper: It can no longer be started with python -m",
        "v1.errors_pb2_grpc: Public module was removed",
    ]


def test_internals_may_change_and_the_api_may_grow(release, today, code):
    inherit_get_app(code, "def get_app(self, project_id: str, *, fresh: bool = False) -> object")
    (code / "client/errors.py").rename(code / "client/exceptions.py")
    edit(code / "client/__init__.py", "client.errors", "client.exceptions")
    (code / "client/steps.py").unlink()
    edit(code / "client/blocking.py", "_advance", "_next_step")
    edit(code / "orchestrator/local/keeper.py", "class Order", "class Instructions")
    assert python_api.breaking_changes(release, today) == []


def test_an_exported_name_that_leads_nowhere_is_an_error(release, today, code):
    edit(code / "client/naming.py", "def name_for(", "def choose_name(")
    with pytest.raises(griffe.AliasResolutionError, match="name_for"):
        python_api.breaking_changes(release, today)


def test_an_empty_release_is_an_error(today, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    with pytest.raises(RuntimeError, match="could not compare"):
        protos.breaking_changes(empty, today)
    with pytest.raises(ModuleNotFoundError):
        python_api.breaking_changes(empty, today)


def test_without_git_history_the_command_still_fails_on_a_break(today, code, monkeypatch):
    monkeypatch.setattr(released, "is_in_git", lambda: False)
    edit(today / "protos/shiponce/v1/publish.proto", "rpc GetApp(", "rpc FetchApp(")
    edit(code / "orchestrator/failures.py", "class Unhealthy(", "class NotHealthy(")
    with pytest.raises(SystemExit, match=r'(?s)RPC "GetApp".*failures\.Unhealthy: Public object was removed'):
        main(today)


def test_without_git_history_or_the_stored_copy_the_command_fails(today, tmp_path, monkeypatch):
    monkeypatch.setattr(released, "is_in_git", lambda: False)
    monkeypatch.setattr(released, "STORED_COPY", tmp_path / "missing.tar.xz")
    with pytest.raises(FileNotFoundError):
        main(today)
