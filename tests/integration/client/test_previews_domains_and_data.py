"""Both clients' methods for previews, domains and data, against the real Publish service."""

import gzip
import os
import stat

import grpc
import pytest

from shiponce.client import (
    ConfigurationError,
    DomainNotVerified,
    DomainTaken,
    FileNotWritten,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    Source,
    Unavailable,
    next_action,
)
from shiponce.rpc.errors import Refusal
from shiponce.v1.data_pb2 import ExportDataResponse
from tests.support.archives import tar

V2 = Source(reference="v2")
EXPORT = gzip.compress(os.urandom(50_000))


async def test_a_preview_is_promoted_with_its_cautions(connect, client, replica, orchestrator):
    await client.update_variables("shop", {"LIVE_ONLY": "a live secret"})
    await client.update_variables("shop", {"SHARED": "a shared secret"}, for_previews=True)
    previewer = connect(token=(await client.create_key("preview", project_id="shop")).secret)
    made = await previewer.follow(await previewer.preview("shop", V2, default_slug="shop", no_cache=True))
    preview = made.deployment
    assert made.succeeded and preview.no_cache and "not live" in next_action(made).sentence
    assert [each.name for each in orchestrator.builds[preview.id].request.variables] == ["SHARED"]
    assert not (await client.get_app("shop")).url
    with pytest.raises(PermissionDenied):
        await previewer.promote("shop", preview.id)

    await replica.deploy()
    promoting = await client.promote("shop", preview.id)
    assert (promoting.changed_variables, promoting.published_since) == (("LIVE_ONLY",), True)
    assert (await client.follow(promoting)).deployment.url == "http://shop.localhost"
    assert [(each.deployment.url, each.promoted) for each in await client.list_previews("shop")] == [
        (preview.url, True)
    ]
    assert (await client.follow(await previewer.remove_preview("shop", preview.id))).succeeded
    with pytest.raises(NotFound):
        await client.promote("shop", preview.id)


async def test_a_preview_and_a_publish_of_the_same_files_never_stand_for_each_other(client, replica, orchestrator):
    await replica.deploy()
    orchestrator.hold_builds = True
    preview = await client.preview("shop", V2)
    twin, refused_publish = await client.preview("shop", V2), await client.publish("shop", V2)
    assert (twin.same_inputs, twin.deployment_id) == (True, preview.deployment_id)
    orchestrator.let_go()
    assert [(await client.follow(each)).succeeded for each in (preview, twin, refused_publish)] == [True, True, False]

    orchestrator.hold_builds = True
    replaced = await client.preview("shop", V2)
    publish = await client.publish("shop", V2, on_conflict="replace")
    refused = await client.preview("shop", V2)
    assert next_action(refused).action == "wait_then_retry"
    orchestrator.let_go()
    assert (await client.follow(publish)).succeeded
    for each in (replaced, refused):
        outcome = await client.follow(each)
        assert (outcome.succeeded, next_action(outcome).action) == (False, "retry")


async def test_following_the_errors_adds_a_domain(connect, client, cluster, replica):
    await replica.deploy()
    await replica.deploy("other")
    owner = connect(token=(await client.create_key("manage", project_id="shop")).secret)
    for host in ("typo.example.com", "Shop.Example.com."):
        with pytest.raises(DomainNotVerified) as refused:
            await owner.add_domain("shop", host)
    assert await owner.remove_domain("shop", "typo.example.com") is None
    record = refused.value.record
    cluster.dns.add(record.name, record.type, record.value)
    assert (await owner.follow(await owner.add_domain("shop", refused.value.host))).succeeded
    assert [each.url for each in await owner.list_domains("shop")] == ["https://shop.example.com"]
    with pytest.raises(DomainTaken) as taken:
        await client.add_domain("other", "SHOP.example.com")
    assert taken.value.host == "shop.example.com"
    assert (await owner.follow(await owner.remove_domain("shop", "shop.example.com"))).succeeded


async def test_data_is_exported_to_a_new_private_file_and_imported(client, replica, orchestrator, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    file = folder / "shop.tar.gz"
    await replica.deploy()
    with pytest.raises(NotFound):
        await client.export_data("shop", file)
    orchestrator.data["shop"] = archive = gzip.compress(tar(("data/rows", b"1")))
    assert await client.export_data("shop", file) == len(archive)
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (archive, 0o600)

    orchestrator.data["shop"] = EXPORT
    os.mkfifo(pipe := tmp_path / "pipe")
    for path, overwrite in ((file, False), (folder, True), (pipe, True), (folder / "absent" / "a.tar.gz", True)):
        with pytest.raises(FileNotWritten):
            await client.export_data("shop", path, overwrite=overwrite)
    assert (list(folder.iterdir()), file.read_bytes()) == ([file], archive)

    with pytest.raises(InvalidArgument, match="is a folder"):
        await client.import_data("shop", folder)
    assert (await client.follow(await client.import_data("shop", file))).succeeded
    await client.export_data("shop", file, overwrite=True)
    assert file.read_bytes() == EXPORT


async def test_only_a_whole_export_becomes_the_file(connect, orchestrator, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    (file := folder / "shop.tar.gz").write_bytes(b"yesterday")
    tries = []

    async def export(request, context):
        content, is_cut = tries.pop(0)
        yield ExportDataResponse(chunk=content)
        if is_cut:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "stopping")

    await orchestrator.stop()
    orchestrator.ExportData = export
    await orchestrator.start()
    bad_tries = [(EXPORT + EXPORT, True), (EXPORT[:-1], False), (b"", False)]
    for bad_try in bad_tries:
        tries[:] = [bad_try]
        with pytest.raises(Unavailable):
            await connect(retry_seconds=0).export_data("shop", file, overwrite=True)
        assert (list(folder.iterdir()), file.read_bytes(), tries) == ([file], b"yesterday", [])
    tries[:] = [*bad_tries, (EXPORT, False)]
    await connect().export_data("shop", file, overwrite=True)
    assert file.read_bytes() == EXPORT


async def test_a_server_without_these_calls_is_said_to_be_too_old(connect, tmp_path):
    server = grpc.aio.server()
    client = connect(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    await server.start()
    calls = {
        "previews": [("preview", V2), ("list_previews",), ("promote", "dep-1"), ("remove_preview", "dep-1")],
        "custom domains": [("add_domain", "a.example"), ("list_domains",), ("remove_domain", "a.example")],
        "data folders": [("get_data",), ("export_data", tmp_path / "a.tar.gz"), ("import_data", __file__)],
    }
    try:
        for feature, methods in calls.items():
            for method, *arguments in methods:
                with pytest.raises(ConfigurationError, match=f"too old to have {feature}"):
                    await getattr(client, method)("shop", *arguments)
    finally:
        await server.stop(0)


async def test_a_search_pages_both_ways(client, replica):
    for name in "abc":
        await replica.deploy(f"app-{name}")
    first = await client.search_apps_page(text="app", page_size=2)
    second = await client.search_apps_page(text="app", page_size=2, page_token=first.next_page_token)
    back = await client.search_apps_page(text="app", page_size=2, page_token=second.previous_page_token)
    assert ([app.project_id for app in second.apps], back.apps) == (["app-c"], first.apps)
