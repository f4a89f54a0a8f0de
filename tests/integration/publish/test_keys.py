"""Keys, their revocation, and the audit log."""

import asyncio

import pytest

from shiponce.publish.api import credential_cache
from shiponce.publish.store import apps, keys, reads
from shiponce.v1.deployment_pb2 import Variable
from tests.support.cluster import refusal


async def open_watch(caller, project_id="shop"):
    """Returns a task that ends with the stream's error, once the stream is open."""
    stream = caller.WatchApp(project_id=project_id)
    await stream.read()

    async def read_on():
        while True:
            await stream.read()

    return asyncio.create_task(read_on())


async def test_a_key_is_stored_hashed_and_listed_with_its_last_use(cluster, replica):
    caller = await replica.with_key("PUBLISH", project_id="shop", name="CI")
    await replica.with_key("READ")
    (key,) = (await replica.ListKeys(project_id="shop")).keys
    assert (key.id, key.name, key.HasField("last_use_time")) == (caller.key_id, "CI", False)

    assert (await caller.deploy(requested_by="someone else")).credential == caller.key_id
    first_page = await replica.ListKeys(page_size=1)
    assert first_page.keys[0].HasField("last_use_time")
    assert len((await replica.ListKeys(page_token=first_page.next_page_token)).keys) == 1
    stored = await cluster.sql("SELECT keys::text FROM keys UNION ALL SELECT audit::text FROM audit")
    assert caller.secret.rpartition("_")[2] not in str(stored)


async def test_a_key_must_have_one_reach_that_suits_its_scope(replica):
    for fields in (
        {"scope": "KEY_SCOPE_PUBLISH"},
        {"scope": "KEY_SCOPE_PUBLISH", "project_id": "shop", "tenant": "acme"},
        {"scope": "KEY_SCOPE_READ", "tenant": "acme"},
        {"project_id": "shop"},
        {"scope": "KEY_SCOPE_READ", "ttl": {"seconds": 0}},
        {"scope": "KEY_SCOPE_READ", "ttl": {"seconds": 2**60}},
    ):
        await refusal(replica.CreateKey(**fields), "INVALID_ARGUMENT")
    secret = (await replica.with_key("READ")).secret
    assert secret not in await refusal(replica.RevokeKey(key_id=secret), "INVALID_ARGUMENT")
    await refusal(replica.RevokeKey(key_id="key-0"), "NOT_FOUND")


async def test_revoking_ends_calls_and_streams_on_every_replica_and_no_others(cluster, replica):
    other = await cluster.replica()
    revoked, kept = [await other.with_key("WATCH", project_id="shop") for _ in range(2)]
    watch, kept_watch = await open_watch(revoked), await open_watch(kept)
    here = replica.with_token(revoked.secret)
    await here.ListApps()

    await replica.RevokeKey(key_id=revoked.key_id)
    await refusal(here.ListApps(), "UNAUTHENTICATED")
    assert "revoked" in await refusal(watch, "UNAUTHENTICATED")
    await refusal(revoked.ListApps(), "UNAUTHENTICATED")
    await kept.ListApps()
    assert not kept_watch.done()
    kept_watch.cancel()


async def test_a_replica_that_has_not_read_revocations_lately_trusts_no_remembered_key(cluster, replica, monkeypatch):
    monkeypatch.setattr(credential_cache, "TRUSTED_SECONDS", 0)
    stalled = await cluster.replica()
    await stalled.parts.tasks.stop("revocations")
    caller = await stalled.with_key("READ")
    await caller.ListApps()
    await replica.RevokeKey(key_id=caller.key_id)
    await refusal(caller.ListApps(), "UNAUTHENTICATED")


async def test_a_stream_ends_even_if_another_call_was_first_to_read_the_revocation(cluster, replica):
    stalled = await cluster.replica()
    await stalled.parts.tasks.stop("revocations")
    caller = await stalled.with_key("READ")
    watch = await open_watch(caller)
    await replica.RevokeKey(key_id=caller.key_id)
    await stalled.parts.access.cache.refresh()
    await cluster.sql("UPDATE revocations SET time = time - interval '1 min'")  # As after a long outage.
    await stalled.parts.access.apply_revocations()
    await refusal(watch, "UNAUTHENTICATED")


async def test_a_key_expires_on_an_open_stream_too(replica):
    caller = await replica.with_key("WATCH", project_id="shop", ttl={"seconds": 5})
    assert "expired" in await refusal(await open_watch(caller), "UNAUTHENTICATED")
    await asyncio.sleep(0.01)  # The event loop's timers may be a tick ahead of the wall clock.
    await refusal(caller.ListApps(), "UNAUTHENTICATED")


async def test_a_tenants_key_follows_assignments(cluster, replica):
    other = await cluster.replica()
    caller = await other.with_key("PUBLISH", tenant="acme")
    await refusal(caller.publish(), "PERMISSION_DENIED")
    await refusal(caller.SearchApps(filter={"tenant": "rival"}), "PERMISSION_DENIED")
    for project in ("shop", "blog"):
        await replica.UpdateApp(project_id=project, tenant="acme")
    assert (await caller.deploy()).tenant == "acme"
    watch, kept_watch = await open_watch(caller), await open_watch(caller, "blog")

    await replica.UpdateApp(project_id="shop", tenant="rival")
    await refusal(watch, "PERMISSION_DENIED")
    await refusal(caller.publish(), "PERMISSION_DENIED")
    assert not kept_watch.done()
    kept_watch.cancel()


@pytest.mark.parametrize("method", ["Publish", "PublishKeepingLabels", "PublishWithoutCache"])
async def test_a_publish_tells_a_tenants_key_nothing_about_other_apps(cluster, replica, orchestrator, method):
    request = {"source": {"reference": "v1"}, "request_id": "known"}
    orchestrator.hold_builds = True
    for project, tenant in {"busy": "rival", "frozen": "rival", "unassigned": None}.items():
        if tenant:
            await replica.UpdateApp(project_id=project, tenant=tenant)
        await getattr(replica, method)(project_id=project, slug=project, **request)
    await replica.FreezeApp(project_id="frozen")
    caller = await replica.with_key("PUBLISH", tenant="acme")
    entries = await cluster.sql("SELECT * FROM audit")

    # Each of these would get a different answer if the key reached the app.
    variants = [
        {},  # It repeats a request.
        {"request_id": "new"},  # Another publish is running.
        {"request_id": "new", "on_conflict": "CONFLICT_POLICY_QUEUE"},  # It would join that publish.
        {"request_id": "new", "on_conflict": "CONFLICT_POLICY_REPLACE", "source": {"reference": "v2"}},
        {"request_id": "new", "slug": "busy"},  # The other apps cannot have this slug.
    ]
    messages = {await refusal(caller.app("busy"), "PERMISSION_DENIED")}
    for project in ("busy", "frozen", "unassigned", "missing"):
        for variant in variants:
            call = getattr(caller, method)(**{"project_id": project, "slug": project} | request | variant)
            messages.add(await refusal(call, "PERMISSION_DENIED"))
        await refusal(caller.app(project), "PERMISSION_DENIED")
    assert len(messages) == 1
    assert await cluster.sql("SELECT * FROM audit") == entries


async def test_a_tenants_publish_and_watch_need_no_separate_read_of_the_tenant(replica, monkeypatch):
    await replica.UpdateApp(project_id="shop", tenant="acme")
    caller = await replica.with_key("PUBLISH", tenant="acme")
    monkeypatch.setattr(replica.parts.access.cache, "tenant_reads", None)  # Any separate read now raises.
    assert (await caller.deploy()).tenant == "acme"


def run_after_next(statement, replica, monkeypatch, change):
    """Awaits `change()` after the database has next answered this statement, and before the replica uses the answer."""
    run_once = replica.parts.database.run_once
    pending = [change]

    async def run_and_change(current, **parameters):
        rows = await run_once(current, **parameters)
        if current is statement and pending:
            await pending.pop()()
        return rows

    monkeypatch.setattr(replica.parts.database, "run_once", run_and_change)


@pytest.mark.parametrize(("lookup", "first_call"), [(apps.TENANTS, "app"), (reads.APP_STATE, "publish")])
async def test_an_app_that_moves_during_a_lookup_is_out_of_reach_at_once(replica, monkeypatch, lookup, first_call):
    await replica.parts.tasks.stop("revocations")  # A later refresh would correct a wrong entry.
    await replica.UpdateApp(project_id="shop", tenant="acme")
    await replica.deploy()
    caller = await replica.with_key("PUBLISH", tenant="acme")
    run_after_next(lookup, replica, monkeypatch, lambda: replica.UpdateApp(project_id="shop", tenant="rival"))
    await getattr(caller, first_call)()
    await refusal(caller.app(), "PERMISSION_DENIED")


async def test_a_key_that_is_revoked_during_its_lookup_is_refused_at_once(replica, monkeypatch):
    await replica.parts.tasks.stop("revocations")  # A later refresh would correct a wrong entry.
    caller = await replica.with_key("READ")
    run_after_next(keys.USE, replica, monkeypatch, lambda: replica.RevokeKey(key_id=caller.key_id))
    await caller.ListApps()
    await refusal(caller.ListApps(), "UNAUTHENTICATED")


async def test_a_publish_that_must_read_its_app_again_checks_the_tenant_again(cluster, replica, monkeypatch):
    await replica.UpdateApp(project_id="shop", tenant="acme")
    caller, other = await replica.with_key("PUBLISH", tenant="acme"), await cluster.replica()

    async def move_and_publish():
        await other.UpdateApp(project_id="shop", tenant="rival")
        await other.deploy()

    run_after_next(reads.APP_STATE, replica, monkeypatch, move_and_publish)
    await refusal(caller.publish(), "PERMISSION_DENIED")


async def test_the_audit_log_has_each_change_once_with_its_credential(cluster, replica, orchestrator):
    caller = await replica.with_key("MANAGE", project_id="shop")
    token = replica.with_token((await replica.CreateToken(project_id="shop", scope="SCOPE_PUBLISH")).token)
    # Each of these is sent twice, as after a lost reply.
    for _ in range(2):
        await replica.RegisterApp(project_id="shop", slug="shop", url="https://old.example")
    for _ in range(2):
        await replica.UpdateApp(project_id="shop", tenant="acme")
        await caller.UpdateVariables(project_id="shop", set=[Variable(name="KEY", value="hunter2")], unset=["OTHER"])
        first = await caller.deploy(request_id="one", requested_by="a button")
    await token.deploy(source="v2")
    orchestrator.hold_builds = True
    running = await caller.publish(source="v3")
    await refusal(token.publish(source="lost"), "ABORTED")
    for _ in range(2):
        await token.CancelDeployment(deployment_id=running.id)
        await replica.FreezeApp(project_id="shop", reason="a sale")
        await replica.run("ForceRollbackApp", request_id="two", reason="bad deploy")
    for _ in range(2):
        await replica.UnfreezeApp(project_id="shop")
        await replica.RevokeKey(key_id=caller.key_id)
        await replica.SetLimits(tenant="acme", set={"apps": 3})

    entries = list(reversed((await replica.ListAuditEntries(project_id="shop")).entries))
    key, by_token = caller.key_id, (await token.GetCaller()).credential
    assert [(entry.action, entry.credential) for entry in entries] == [
        *[("create_key", "service"), ("register", "service"), ("update", "service"), ("update_variables", key)],
        *[("publish", key), ("publish", by_token), ("publish", key), ("cancel", by_token)],
        *[("freeze", "service"), ("force_rollback", "service"), ("unfreeze", "service"), ("revoke_key", "service")],
    ]
    assert dict(entries[3].details) == {"set": "KEY"}
    assert dict(entries[4].details) == {"deployment_id": first.id, "slug": "shop", "requested_by": "a button"}
    assert (entries[7].details["deployment_id"], entries[9].details["reason"]) == (running.id, "bad deploy")
    assert "hunter2" not in str(await cluster.sql("SELECT audit::text FROM audit"))
    page = await replica.ListAuditEntries(tenant="acme", page_size=1)
    assert (page.entries[0].action, dict(page.entries[0].details)) == ("set_limits", {"apps": "3"})
    assert (await replica.ListAuditEntries(page_token=page.next_page_token)).entries[0].action == "revoke_key"

    await cluster.sql("UPDATE audit SET time = time - interval '401 days' WHERE action <> 'freeze'")
    await replica.parts.retention.sweep()
    assert [entry.action for entry in (await replica.ListAuditEntries()).entries] == ["freeze"]


async def test_a_change_whose_entry_cannot_be_written_is_not_made(cluster, replica):
    await replica.deploy()
    await cluster.sql("ALTER TABLE audit ADD CONSTRAINT full_up CHECK (false) NOT VALID")
    before = await replica.app()
    for change in (
        replica.publish(source="v2"),
        replica.FreezeApp(project_id="shop"),
        replica.UpdateApp(project_id="shop", tenant="acme"),
        replica.UpdateVariables(project_id="shop", set=[Variable(name="KEY", value="x")]),
        replica.CreateKey(scope="KEY_SCOPE_READ"),
    ):
        await refusal(change, "INTERNAL")
    assert await replica.app() == before
    assert not (await replica.ListVariables(project_id="shop")).variables and not (await replica.ListKeys()).keys
