"""Tokens and keys, their scopes, and TLS."""

import asyncio

import grpc
import jwt
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from shiponce.client.connection import Tls, open_async_channel
from shiponce.problems import SetupError
from shiponce.publish.api.access import RULES
from shiponce.settings import Settings
from shiponce.v1 import publish_pb2
from tests.support.certificates import certificate
from tests.support.cluster import TOKEN, Caller, refusal, state
from tests.support.ports import free_port

METHODS = publish_pb2.DESCRIPTOR.services_by_name["PublishService"].methods
# For each RPC, the credentials besides the service token that may call it on an app that they reach.
EVERYONE = "watch preview publish manage read"
ALLOWED = {
    **dict.fromkeys(("GetApp", "GetAppOutput", "GetDeployment", "GetCaller", "WatchApp", "WatchDeployment"), EVERYONE),
    **dict.fromkeys(("ListApps", "ListDeployments", "ListVariables", "SearchApps", "SearchDeployments"), EVERYONE),
    **dict.fromkeys(("PromotePreview", "Publish", "PublishKeepingLabels", "PublishWithoutCache"), "publish manage"),
    **dict.fromkeys(("CancelDeployment", "RollbackApp", "RollbackAppWithCurrentVariables"), "publish manage"),
    **dict.fromkeys(("ListPreviews", "ListDomains", "GetData"), EVERYONE),
    **dict.fromkeys(("UploadSource", "CreatePreview", "RemovePreview"), "preview publish manage"),
    **dict.fromkeys(
        ("RenameApp", "UpdateVariables", "AddDomain", "RemoveDomain", "ExportData", "ImportData"), "manage"
    ),
    "ListAuditEntries": "manage read",
    **dict.fromkeys(("GetLimits", "ListUsage"), "read"),
    **dict.fromkeys(("CreateToken", "CreateKey", "ListKeys", "RevokeKey", "SetLimits", "Rekey", "Reconcile"), ""),
    **dict.fromkeys(("RegisterApp", "UpdateApp", "DeleteApp", "PurgeApp", "ForceRollbackApp"), ""),
    **dict.fromkeys(("SuspendApp", "ResumeApp", "FreezeApp", "UnfreezeApp"), ""),
}
NAME_NO_APP = {"GetCaller", "GetLimits", "ListApps", "ListUsage", "SearchApps", "UploadSource"}
# Each kind of credential, with its scope and whether it reaches another customer's app.
CREDENTIALS = [
    *(("token", scope, False) for scope in ("watch", "publish")),
    *(
        (kind, scope, False)
        for kind in ("project key", "tenant key")
        for scope in ("watch", "preview", "publish", "manage")
    ),
    ("key for all apps", "read", True),
]


async def token_for(replica, scope, project_id="shop", **fields):
    return (await replica.CreateToken(project_id=project_id, scope=f"SCOPE_{scope}", **fields)).token


async def codes(caller, deployment):
    """What each RPC answers when it is aimed at this deployment and its app."""
    # Without a source, a publish would get INVALID_ARGUMENT before its tenant is checked.
    fields = {"project_id": deployment.project_id, "deployment_id": deployment.id, "source": deployment.source}
    found = {}
    for method in METHODS:
        if method.client_streaming:
            call = caller.upload(b"archive")
        else:
            call = getattr(caller, method.name)(
                **{name: fields[name] for name in fields if name in method.input_type.fields_by_name}
            )
        try:
            await (call.read() if method.server_streaming else call)
            found[method.name] = "OK"
        except grpc.aio.AioRpcError as error:
            found[method.name] = error.code().name
    return found


def test_every_rpc_has_a_rule_and_a_row_here():
    assert set(ALLOWED) == {method.name for method in METHODS} == set(RULES) - {"ServerReflectionInfo"}


async def test_every_rpc_needs_a_token(replica):
    deployment = await replica.deploy()
    unsigned = jwt.encode({"sub": "shop", "scope": "publish", "aud": "shiponce", "exp": 2**40}, None, "none")
    revoked = await replica.with_key("MANAGE", project_id="shop")
    await replica.RevokeKey(key_id=revoked.key_id)
    for token in ("", "wrong", TOKEN + "x", unsigned, revoked.secret, f"shiponce_read_{'0' * 64}"):
        assert set((await codes(replica.with_token(token), deployment)).values()) == {"UNAUTHENTICATED"}


async def test_only_health_needs_none(replica):
    health = await health_pb2_grpc.HealthStub(replica.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    reflect = reflection_pb2_grpc.ServerReflectionStub(replica.channel).ServerReflectionInfo
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    services = await reflect(iter([request]), metadata=[("authorization", f"Bearer {TOKEN}")]).read()
    assert "shiponce.v1.PublishService" in str(services)
    # This call sends no request, because grpc.aio loses the status of a call that is refused during a write.
    await refusal(reflect().read(), "UNAUTHENTICATED")


@pytest.mark.parametrize(("kind", "scope", "reaches_others"), CREDENTIALS)
async def test_a_credential_holds_its_scope_on_its_own_apps_alone(replica, orchestrator, kind, scope, reaches_others):
    await replica.UpdateApp(project_id="shop", tenant="acme")
    # This app has no tenant, but has the name of one.
    own, foreign = await replica.deploy(), await replica.deploy("acme")
    orchestrator.data = {"shop": b"data", "acme": b"data"}
    reach = {"project key": {"project_id": "shop"}, "tenant key": {"tenant": "acme"}}.get(kind, {})
    if kind == "token":
        caller = replica.with_token(await token_for(replica, scope.upper()))
    else:
        caller = await replica.with_key(scope.upper(), **reach)
    allowed = {name for name, scopes in ALLOWED.items() if scope in scopes.split()}

    async def reached(deployment):
        found = await codes(caller, deployment)
        return {name for name, code in found.items() if code not in ("PERMISSION_DENIED", "NOT_FOUND")}

    assert await reached(own) == allowed
    assert await reached(foreign) == (allowed if reaches_others else allowed & NAME_NO_APP)

    visible = {"shop", "acme"} if reaches_others else {"shop"}
    listings = [(await caller.ListApps()).apps, (await caller.SearchApps()).apps]
    listings.append((await caller.SearchDeployments()).deployments)
    if "ListAuditEntries" in allowed:
        listings.append([entry for entry in (await caller.ListAuditEntries()).entries if entry.project_id])
    assert [{item.project_id for item in listing} for listing in listings] == [visible] * len(listings)


async def test_the_service_token_may_call_everything(replica):
    assert not {"PERMISSION_DENIED", "UNAUTHENTICATED", "INTERNAL"} & {
        *(await codes(replica, await replica.deploy())).values()
    }


async def test_a_stream_ends_when_its_token_does(replica):
    caller = replica.with_token(await token_for(replica, "WATCH", ttl={"seconds": 2}))

    async def watch():
        return [response async for response in caller.WatchApp(project_id="shop")]

    assert "expired" in await refusal(watch(), "UNAUTHENTICATED")
    await asyncio.sleep(0.01)  # the event loop's timers may be a tick ahead of the wall clock
    assert "expired" in await refusal(caller.app(), "UNAUTHENTICATED")


async def test_tokens_and_keys_rotate_without_a_gap(cluster):
    old = await cluster.replica()
    both = await cluster.replica(token="new", extra_tokens=[TOKEN], secret_key=["new key", "a secret key"])
    new = await cluster.replica(token="new", secret_key=["new key"])
    minted = await token_for(old, "WATCH")
    for token in (TOKEN, "new", minted):
        await both.with_token(token).ListApps()
    for token in (TOKEN, minted):
        await refusal(new.with_token(token).ListApps(), "UNAUTHENTICATED")


async def test_without_a_key_only_its_features_refuse(cluster):
    replica = await cluster.replica(secret_key=[])
    for call in (token_for(replica, "WATCH"), replica.UpdateVariables(project_id="shop")):
        assert "SHIPONCE_SECRET_KEY" in await refusal(call, "FAILED_PRECONDITION")
    assert state(await replica.deploy()) == "SUCCEEDED"


@pytest.mark.parametrize("mutual", [False, True])
async def test_tls_from_the_caller_to_the_orchestrator(cluster, orchestrator, tmp_path, monkeypatch, mutual):
    server, client, stranger = (certificate(tmp_path, name) for name in ("server", "client", "stranger"))
    files = {"CERT": server[0], "KEY": server[1], "CA": server[0], "CLIENT_CERT": client[0], "CLIENT_KEY": client[1]}
    for name, file in (files | ({"CLIENT_CA": client[0]} if mutual else {})).items():
        monkeypatch.setenv(f"SHIPONCE_TLS_{name}_FILE", str(file))
    assert Settings().tls_cert_file
    await orchestrator.stop()
    await orchestrator.start()
    replica = await cluster.replica()

    async def deploy(tls):
        async with open_async_channel(replica.address, tls) as channel:
            return state(await Caller(channel, TOKEN).deploy())

    assert await deploy(Tls.from_environment() if mutual else Tls(server[0])) == "SUCCEEDED"
    for tls in [Tls(), Tls(stranger[0], *client), *([Tls(server[0]), Tls(server[0], *stranger)] if mutual else [])]:
        await refusal(deploy(tls), "UNAVAILABLE")


async def test_plain_text_beyond_loopback_needs_a_setting(cluster):
    with pytest.raises(SetupError, match="SHIPONCE_ALLOW_PLAINTEXT"):
        await cluster.replica(publish_address=f"0.0.0.0:{free_port()}")
    assert Tls().credentials(["publish.invalid:7411"]) is not None
    assert Tls(allow_plaintext=True).credentials(["publish.invalid:7411"]) is None


async def test_a_second_server_cannot_share_a_port(cluster, replica):
    with pytest.raises(SetupError, match="Cannot listen"):
        await cluster.replica(publish_address=replica.address)
