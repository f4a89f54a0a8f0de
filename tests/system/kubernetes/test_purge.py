"""What a purge leaves, and that its log names it. test_conformance.py tests what it erases."""

from shiponce.orchestrator.kubernetes import app_manifests, garbage_collector, record_store
from shiponce.orchestrator.kubernetes.record import app_name
from shiponce.orchestrator.server import running
from tests.support.ports import free_address
from tests.system.kubernetes.conftest import APPS, BUILDS, files
from tests.system.kubernetes.registry import Registry


async def test_the_log_names_what_could_not_be_erased(cluster, settings, caller, monkeypatch, tmp_path, request):
    plane, path = cluster.plane, f"apps/{app_name('purged')}"

    async def not_erased(fence, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"SHIPONCE_KUBERNETES_{name}", value)
            async with running(settings):
                purge = await caller.purge(fence, app="purged").until()
        assert purge.last.removed
        return [line for line in purge.lines if line.startswith("Not erased")]

    async with running(settings):
        artifact = await caller.publish(1, await caller.upload(files()), app="purged")
    (pod,) = plane.names(BUILDS, "pods")
    plane.call("PATCH", BUILDS, f"pods/{pod}", {"metadata": {"finalizers": ["test.example/held"]}})
    request.addfinalizer(lambda: plane.call("PATCH", BUILDS, f"pods/{pod}", {"metadata": {"finalizers": None}}))

    with Registry(tmp_path, user="", can_delete=False) as refusing, monkeypatch.context() as patch:
        refusing.start()
        refusing.put_image(path, artifact, {"page": "copy"})
        patch.setattr(app_manifests, "grace_seconds", lambda _: 0)
        patch.setattr(garbage_collector, "_STOP_WAIT_SECONDS", 1)
        elsewhere, held, refused = await not_erased(2, REGISTRY=f"{refusing.address}/apps")
    assert f"{cluster.registry.address}/{path}" in elsewhere and f"Pod {pod}" in held and "status 405" in refused
    plane.call("PATCH", BUILDS, f"pods/{pod}", {"metadata": {"finalizers": None}})

    assert "deleteImages is off" in (await not_erased(3, DELETE_IMAGES="false"))[0]
    assert "request to the registry failed" in (await not_erased(4, REGISTRY=f"{free_address()}/apps"))[0]
    assert artifact in cluster.registry.tags(path)
    cluster.registry.put_image(path, "the-operators", {"page": "kept"})
    (tagged,) = await not_erased(5)
    assert "the-operators" in tagged and cluster.registry.tags(path) == {"the-operators"}

    (service,) = plane.list(APPS, "services")
    record = record_store.record_of(service)
    assert record.model_dump(exclude_defaults=True).keys() == {"project_id", "fence", "deployments"}
    assert list(record.deployments) == ["purged-5"] and service["spec"]["type"] == "ExternalName"
