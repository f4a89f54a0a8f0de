"""Tree digests, kept labels and default slugs, while a released replica or client is still in use."""

import asyncio
import json
import subprocess

import pytest

from shiponce.client import AsyncClient, ConfigurationError, Source
from shiponce.v1.errors_pb2 import PublishInProgress
from tests.support.archives import tar, zipped
from tests.support.cluster import TOKEN, refusal, state
from tests.support.stack import environment

QUEUE = "CONFLICT_POLICY_QUEUE"
EU, US = {"region": "eu"}, {"region": "us"}
AS_TAR, AS_ZIP = tar(("index.html", b"hello")), zipped(("index.html", b"hello"))


async def has_same_inputs(call):
    return (await refusal(call, "ABORTED", PublishInProgress)).same_inputs


def sdk_for(replica):
    return AsyncClient(replica.service.address, token=TOKEN)


@pytest.fixture
def cli(versions, tmp_path):
    """Runs either version's `shiponce publish` on one folder, and returns the deployment as JSON."""
    (tmp_path / "shop/assets").mkdir(parents=True)
    for name in ("index.html", "assets/app.js"):
        (tmp_path / "shop" / name).write_text(name)

    async def publish(version, replica, *options):
        command = versions[version].shiponce("publish", tmp_path / "shop", "--json", *options)
        variables = environment(publish_address=replica.service.address, token=TOKEN)
        return json.loads(await asyncio.to_thread(subprocess.check_output, command, env=variables))["deployment"]

    return publish


async def test_digests_and_request_ids_that_the_release_stored_go_on_working(replicas, orchestrator, cli):
    released = await replicas.start("released")
    first = await cli("released", released, "--request-id", "first")
    orchestrator.hold_builds = True
    stored = await released.upload(AS_TAR)
    running = await released.publish(source=stored, labels=EU, request_id="second")
    today = await replicas.start("today")

    # Today's CLI packs the same bytes, though it now keeps labels and sends its slug as a default.
    assert (await cli("today", today, "--request-id", "first"))["id"] == first["id"]
    assert (await today.publish(source=stored, labels=EU, request_id="second")).id == running.id
    assert (await today.publish(source=stored, labels=EU, on_conflict=QUEUE)).id == running.id
    # The running deployment has no tree digest, so another archive of its files counts as a change.
    assert not await has_same_inputs(today.publish(source=await today.upload(AS_ZIP), labels=EU))
    orchestrator.let_go()
    assert state(await today.deploy("other", stored)) == "SUCCEEDED"
    assert (await today.upload_with_tree_digest(AS_TAR)).tree_digest


async def test_replicas_of_both_versions_agree_on_the_same_bytes(replicas, orchestrator):
    released, today = (await replicas.start_both()).values()
    as_tar, as_zip = await today.upload(AS_TAR), await today.upload(AS_ZIP)
    assert await released.upload(AS_ZIP) == as_zip  # This leaves its tree digest in place.
    orchestrator.hold_builds = True
    await today.publish(labels=EU, source="v1")
    await today.PublishKeepingLabels(project_id="shop", source=as_tar, on_conflict="CONFLICT_POLICY_REPLACE")
    assert await has_same_inputs(released.publish(source=as_tar, labels=EU))
    assert not await has_same_inputs(released.publish(source=as_tar))
    assert not await has_same_inputs(released.publish(source=as_zip, labels=EU))
    assert await has_same_inputs(today.publish(source=as_zip, labels=EU))


async def test_a_released_cli_still_clears_labels_and_todays_keeps_them_on_either_replica(replicas, cli):
    released, today = (await replicas.start_both()).values()
    await today.deploy(labels=EU)
    await refusal(released.PublishKeepingLabels(project_id="shop", source=Source(reference="v2")), "UNIMPLEMENTED")
    for replica in (released, today):
        assert (await cli("today", replica))["labels"] == EU
    assert not (await cli("released", today)).get("labels")


async def test_a_released_replica_neither_takes_nor_inherits_a_publish_without_the_cache(
    replicas, cluster, orchestrator
):
    released = await replicas.start("released")
    orchestrator.hold_builds = True
    running = await cluster.build_of(await released.publish())
    today = await replicas.start("today")
    options = {"source": Source(reference="v1"), "no_cache": True, "on_conflict": "queue"}
    async with sdk_for(released) as client:
        with pytest.raises(ConfigurationError, match="Nothing was published"):
            await client.publish("shop", **options)
    async with sdk_for(today) as client:
        waiting = (await client.publish("shop", **options)).deployment
    running.finish()  # The released replica would now pass its claim to the waiting deployment, and run it.
    assert (await cluster.build_of(waiting)).request.no_cache


async def test_the_sdk_keeps_the_same_labels_and_slug_through_either_replica(replicas, cluster, orchestrator):
    both = await replicas.start_both()
    for version, other_version in [("released", "today"), ("today", "released")]:
        replica = both[version]
        async with sdk_for(replica) as sdk, sdk_for(both[other_version]) as other:

            async def keep(request_id, project=version):
                """Publishes through one replica, and repeats the request through the other."""
                options = {"keep_labels": True, "default_slug": project, "on_conflict": "queue"}
                source = Source(reference=request_id)
                result = await sdk.publish(project, source, request_id=request_id, **options)
                repeat = await other.publish(project, source, request_id=request_id, **options)
                assert repeat.deployment_id == result.deployment_id
                return result.deployment

            orchestrator.hold_builds = True
            first = await keep("new app")
            assert (first.slug, first.labels) == (version, {})
            await replica.CancelDeployment(deployment_id=first.id)
            failed = await replica.publish(version, labels=EU)
            (await cluster.build_of(failed)).fail()
            await replica.ended(failed.id)
            assert (await keep("after a failure")).labels == EU
            await replica.publish(version, labels=US, slug=f"{version}-renamed", on_conflict=QUEUE)
            behind = await keep("behind another")
            assert behind.labels == US
            orchestrator.let_go()
            await replica.ended(behind.id)

            await replica.ended((await replica.RenameApp(project_id=version, slug=f"{version}-2")).deployment.id)
            after_live = await replica.ended((await keep("after a rename")).id)
            assert (after_live.slug, after_live.labels) == (f"{version}-2", US)

            orchestrator.hold_releases = True
            await replica.DeleteApp(project_id=version)
            behind_delete = await keep("behind a delete")
            assert not behind_delete.labels
            orchestrator.let_go()
            await replica.ended(behind_delete.id)
