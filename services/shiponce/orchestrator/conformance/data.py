"""Optional tests for a back end that declares `can_keep_data`."""

import io
import tarfile
from collections.abc import Awaitable, Callable

import grpc
import pytest

from shiponce.orchestrator.conformance.caller import Caller
from shiponce.orchestrator.conformance.serving import Get
from shiponce.orchestrator.conformance.suite import refused_as_stale, skip_unless_declared
from shiponce.orchestrator.server import running
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.rpc.route_names import new_preview_name
from shiponce.v1.deployment_pb2 import OPERATION_PROMOTE, Source

# Takes a text, and returns a server whose data folder is `store`, and whose source has the text in `store/words`.
# The server adds a space and the word to that file for /add/<word>, and answers every request with the file's text.
MakeDataServer = Callable[[str], Awaitable[Source]]

_SERVER = """
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/add/"):
            with open("store/words", "a") as file:
                file.write(" " + self.path[5:])
        self.send_response(200)
        self.end_headers()
        with open("store/words", "rb") as file:
            self.wfile.write(file.read())

http.server.ThreadingHTTPServer((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
"""


def _words_in(archive: bytes) -> str:
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
        assert {name.partition("/")[0] for name in tar.getnames()} == {"data"}
        file = tar.extractfile("data/words")
        assert file
        return file.read().decode()


@pytest.mark.asyncio
class DataConformance:
    """Add this to the bases of a BackendConformance class to test data folders, and their export and import.

    Override the fixture `get`, as for ServingConformance, and `make_data_server` if your servers have no `python3`.
    """

    @pytest.fixture
    def make_data_server(self, caller: Caller) -> MakeDataServer:
        settings = 'start = "python3 server.py"\ndata = "store"\n'
        return lambda seed: caller.upload({"shiponce.toml": settings, "server.py": _SERVER, "store/words": seed})

    async def test_data_outlives_releases_and_no_preview_touches_it(
        self, settings: OrchestratorSettings, caller: Caller, make_data_server: MakeDataServer, get: Get
    ) -> None:
        first, second = await make_data_server("seed"), await make_data_server("later")
        async with running(settings):
            await skip_unless_declared(caller, "can_keep_data")
            assert not (await caller.data()).HasField("current")
            artifact = await caller.publish(1, first)
            assert (await get("/add/one", "app")).text == "seed one"
            await caller.publish(2, second)
            assert (await get("/add/two", "app")).text == "seed one two"

        async with running(settings):
            assert (await caller.release(3, artifact, source=first, slug="new", previous_slug="app").until()).last.url
            assert (await get("/", "new")).text == "seed one two"
            assert (await caller.data()).current.size_bytes == len("seed one two")
            if (await caller.capabilities()).can_preview:
                artifact = await caller.preview(4, second, name := new_preview_name())
                assert (await get("/add/scratch", name)).text == "later scratch"
                promote = caller.release(5, artifact, source=second, slug="new", operation=OPERATION_PROMOTE)
                assert (await promote.until()).last.url
                assert [(await get("/", each)).text for each in ("new", name)] == ["seed one two", "later scratch"]

    async def test_an_export_restores_the_data_even_after_a_delete(
        self, serving: None, caller: Caller, make_data_server: MakeDataServer, get: Get
    ) -> None:
        await skip_unless_declared(caller, "can_keep_data")
        source = await make_data_server("seed")
        await caller.publish(1, source)
        await get("/add/saved", "app")
        archive = await caller.export_data()
        assert _words_in(archive) == "seed saved"
        assert (await get("/add/unsaved", "app")).text == "seed saved unsaved"

        backup = await caller.upload_archive(archive)
        assert (await caller.import_data(2, await caller.upload_archive(b"no archive")).until()).last.failure.kind
        assert (await get("/", "app")).text == "seed saved unsaved"
        await refused_as_stale(caller.import_data(1, backup).until(), 2)
        assert (await caller.import_data(3, backup).until()).last.removed
        assert (await get("/add/last", "app")).text == "seed saved last"
        # A repeated call attaches to the import that has ended, and so does not undo what was written since.
        assert (await caller.import_data(4, backup, deployment="app-3").until()).last.removed

        assert (await caller.remove(5).until()).last.removed
        described = await caller.data()
        assert described.deleted.HasField("erase_time") and not described.HasField("current")
        await caller.publish(6, source)
        assert (await get("/", "app")).text == "seed"
        assert _words_in(await caller.export_data(deleted=True)) == "seed saved last"

        if (await caller.capabilities()).can_purge:
            assert (await caller.purge(7).until()).last.removed
            described = await caller.data()
            assert not described.HasField("current") and not described.HasField("deleted")
            with pytest.raises(grpc.aio.AioRpcError):
                await caller.export_data(deleted=True)
