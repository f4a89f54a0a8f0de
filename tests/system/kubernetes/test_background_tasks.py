"""No background task ends in silence, and one app's failing or hanging task does not hold up another app."""

import asyncio

import pytest

from shiponce import background
from shiponce.orchestrator.kubernetes import api, record_store
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable, Namespace, RequestRejected
from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.server import running
from tests.support.waiting import eventually
from tests.system.kubernetes.conftest import APPS
from tests.system.orchestrator.asking import health_becomes


@pytest.fixture
def leftovers(cluster, settings, caller):
    async def create(*apps):
        """Gives each app an Ingress that its record does not want, as a replica that died would leave."""
        async with running(settings):
            for app in apps:
                await caller.stop(1, app=app)
        for app in apps:
            metadata = {"name": f"route-{app}", "labels": {"shiponce/app": app_name(app)}}
            spec = {"defaultBackend": {"service": {"name": app_name(app), "port": {"name": "http"}}}}
            cluster.plane.call("POST", APPS, "ingresses", {"metadata": metadata, "spec": spec})

    return create


@pytest.mark.parametrize("error", [RequestRejected("forbidden"), KeyError("a bug")], ids=["refused", "bug"])
async def test_a_watch_that_keeps_failing_shows_in_health_and_recovers(settings, caller, monkeypatch, error):
    stream, is_broken, recovered = Namespace._stream, True, set()

    def maybe_fail(namespace, url, **options):
        if is_broken:
            raise error
        recovered.add(url)
        return stream(namespace, url, **options)

    monkeypatch.setattr(Namespace, "_stream", maybe_fail)
    async with running(settings):
        await health_becomes(caller, False)
        is_broken = False
        await eventually(lambda: len(recovered) == 3)
        monkeypatch.setattr(background, "FAILURE_WINDOW_SECONDS", 0)
        await health_becomes(caller, True)


async def test_a_sweep_that_fails_is_repeated_at_once(cluster, settings, caller, leftovers):
    async def fail(*_):
        raise ClusterUnavailable("the API server is restarting")
        yield

    await leftovers("app")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Namespace, "scan", fail)
        async with running(settings):
            await health_becomes(caller, False)
            patch.undo()
            await eventually(lambda: not cluster.plane.names(APPS, "ingresses"))


async def test_a_sweep_frees_the_cluster_ip_of_an_app_that_has_no_objects_left(cluster, settings):
    def types():
        return [service["spec"]["type"] for service in cluster.plane.list(APPS, "services")]

    async with api.connect(KubernetesSettings()) as (apps, _):
        # A replica leaves this record if it dies just after it has deleted the app's last Ingress.
        await record_store.change(apps, "app", lambda record: setattr(record, "may_have_ingress", True))
    assert types() == ["ClusterIP"]
    async with running(settings):
        await eventually(lambda: types() == ["ExternalName"])


@pytest.mark.parametrize("trouble", ["hangs", "fails"])
async def test_collection_passes_an_app_in_trouble_and_finishes_it_later(
    cluster, settings, caller, leftovers, monkeypatch, trouble
):
    delete, troubled, is_mended = Namespace.delete, set(), asyncio.Event()

    async def delete_all_but_the_first(namespace, kind, found, **options):
        name = found["metadata"]["name"]
        if not troubled:
            troubled.add(name)
        if name in troubled and not is_mended.is_set():
            if trouble == "fails":
                raise RequestRejected("an admission policy forbids it")
            await is_mended.wait()
        await delete(namespace, kind, found, **options)

    await leftovers("one", "two", "three")
    monkeypatch.setattr(Namespace, "delete", delete_all_but_the_first)
    async with running(settings):
        await eventually(lambda: cluster.plane.names(APPS, "ingresses") == troubled)
        if trouble == "fails":
            await health_becomes(caller, False)
        is_mended.set()
        await eventually(lambda: not cluster.plane.names(APPS, "ingresses"))
        await health_becomes(caller, True)
