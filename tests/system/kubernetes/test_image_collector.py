"""Old images leave a real registry, and needed ones never do. Most of these tests store images without building."""

import asyncio
import base64
import json
import secrets

import pytest
from structlog.testing import capture_logs

from shiponce.orchestrator.kubernetes import api, image_collector, image_names, record_store
from shiponce.orchestrator.kubernetes.builder.inputs import PUSH_ID_ANNOTATION
from shiponce.orchestrator.kubernetes.image_collector import ImageCollector
from shiponce.orchestrator.kubernetes.record import Artifact, app_name
from shiponce.orchestrator.kubernetes.registry_api import Repository
from shiponce.orchestrator.kubernetes.settings import KubernetesSettings
from shiponce.orchestrator.server import running
from tests.support.waiting import eventually
from tests.system.kubernetes.conftest import APPS, BUILDS, files
from tests.system.kubernetes.registry import Registry

both_layouts = pytest.mark.parametrize("is_single", [False, True], ids=["a repository each", "one repository"])


@pytest.fixture
def is_single():
    return False


@pytest.fixture
def place(cluster, monkeypatch, is_single):
    """A path in the registry that no other test uses."""
    path = f"apps-{secrets.token_hex(4)}"
    monkeypatch.setenv("SHIPONCE_KUBERNETES_REGISTRY", f"{cluster.registry.address}/{path}")
    monkeypatch.setenv("SHIPONCE_KUBERNETES_SINGLE_REPOSITORY", str(is_single))
    return path


class App:
    """Writes an app's record and images as deployments would. Only the latest release is retained."""

    def __init__(self, project_id, registry, namespaces):
        self.project_id, self.name, self.registry = project_id, app_name(project_id), registry
        self._namespaces, self._fence, self._settings = namespaces, 0, KubernetesSettings()
        self.path = image_names.repository(self._settings, self.name).partition("/")[2]
        self.prefix = image_names.tag_prefix(self._settings, self.name)

    async def change(self, update):
        return await record_store.change(self._namespaces[0], self.project_id, update)

    async def start_build(self, page="page", has_push_id=True):
        """Returns the build's name, once it has pushed its image and its cache."""
        self._fence += 1
        name = (await self.change(lambda record: record.begin(self._fence, str(self._fence), "build", ""))).name
        push_id = {PUSH_ID_ANNOTATION: secrets.token_hex()} if has_push_id else {}
        digest = self.registry.put_image(self.path, self.prefix + name, {"page": page}, **push_id)
        self.image = f"{image_names.image(self._settings, self.name, name)}@{digest}"
        if has_push_id:
            self.registry.put_image(self.path, f"{self.prefix}cache-{name}", {secrets.token_hex(): ""})
        return name

    async def publish(self, **options):
        name = await self.start_build(**options)

        def finish(record):
            record.released = []
            record.finish_build(record.work(str(self._fence), "build"), Artifact(image=self.image))
            record.released = [name]

        await self.change(finish)
        return name

    async def collect(self):
        collector = ImageCollector(*self._namespaces, self._settings)
        await collector.collect([self.name])
        await collector.close()
        return self.tags()

    def tags(self):
        return {tag.removeprefix(self.prefix) for tag in self.registry.tags(self.path) if tag.startswith(self.prefix)}


@pytest.fixture
async def namespaces(place):
    async with api.connect(KubernetesSettings()) as namespaces:
        yield namespaces


@pytest.fixture
def app(cluster, namespaces):
    return App("app", cluster.registry, namespaces)


def with_caches(*builds):
    return {*builds, *(f"cache-{build}" for build in builds)}


@pytest.mark.parametrize("is_single", [True])
async def test_real_builds_in_one_repository_leave_only_what_a_rollback_needs(
    cluster, settings, caller, place, namespaces, monkeypatch
):
    monkeypatch.setattr(image_collector, "_BATCH_SECONDS", 0.2)
    app = App("app", cluster.registry, namespaces)
    source = await caller.upload(files("same", 'mkdir -p "$XDG_CACHE_HOME" && echo kept > "$XDG_CACHE_HOME/file"'))
    async with running(settings.model_copy(update={"drain_seconds": 0})):
        builds = [await caller.publish(fence, source) for fence in (1, 2, 3)]
        await eventually(lambda: app.tags() == {builds[1], *with_caches(builds[2])})
        assert (await caller.release(4, builds[1]).until()).last.url and cluster.visit("app") == "same"
        assert (await caller.remove(5).until()).last.removed
        await eventually(lambda: not cluster.registry.tags(place))


@both_layouts
async def test_only_this_apps_unwanted_images_go(cluster, app, namespaces):
    other = App("other", cluster.registry, namespaces)
    theirs = [await other.publish(), await other.publish()]
    _, live = await app.publish(), await app.publish()
    _superseded, building = await app.start_build(), await app.start_build()
    assert await app.collect() == with_caches(live, building)
    assert other.tags() == with_caches(*theirs)


async def test_an_image_stays_while_a_deployment_runs_it(cluster, app):
    draining, labels = await app.publish(), {"shiponce/app": app.name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": app.image}]}}
    spec = {"paused": True, "selector": {"matchLabels": labels}, "template": template}
    cluster.plane.call("POST", APPS, "deployments", {"metadata": {"name": "old", "labels": labels}, "spec": spec})
    live = await app.publish()
    assert await app.collect() == {draining, *with_caches(live)}
    cluster.plane.call("DELETE", APPS, "deployments/old")
    assert await app.collect() == with_caches(live)


async def test_an_earlier_builders_images_go_unless_a_needed_tag_has_their_digest(cluster, app):
    _, twin, pinned, live = [await app.publish(page=page, has_push_id=False) for page in ("old", "same", "pin", "same")]
    cluster.registry.put_image(app.path, "the-operators", {"page": "pin"})
    assert await app.collect() == {twin, pinned, live, "the-operators"}


async def test_an_earlier_builders_image_stays_while_a_build_could_push_its_twin(app):
    old, live = [await app.publish(page=page, has_push_id=False) for page in ("old", "live")]
    await app.change(lambda record: record.begin(9, "running", "build", ""))
    assert await app.collect() == {old, live}
    await app.change(lambda record: record.stop(9, "running"))
    assert await app.collect() == {live}


@pytest.mark.parametrize("is_single", [True])
async def test_an_earlier_builders_image_stays_if_another_app_could_share_it(cluster, app, namespaces):
    other = App("other", cluster.registry, namespaces)
    theirs = await other.publish(has_push_id=False)
    await app.publish(has_push_id=False)
    await app.publish()
    await app.collect()
    assert other.tags() == {theirs}


@pytest.mark.parametrize("step", ["manifest", "delete"])
async def test_a_replica_that_stalls_deletes_nothing_that_was_published_meanwhile(app, monkeypatch, step):
    original, has_stalled, may_continue = getattr(Repository, step), asyncio.Event(), asyncio.Event()

    async def stall_once(*arguments):
        if not has_stalled.is_set():
            has_stalled.set()
            await may_continue.wait()
        return await original(*arguments)

    await app.publish()
    await app.publish()
    monkeypatch.setattr(Repository, step, stall_once)
    with capture_logs() as logs:
        stalled = asyncio.create_task(app.collect())
        await has_stalled.wait()
        live = await app.publish()
        assert await app.collect() == with_caches(live)
        may_continue.set()
        assert await stalled == with_caches(live)
    assert not [entry for entry in logs if entry["log_level"] == "warning"]


async def test_nothing_is_deleted_without_a_record(cluster, app):
    builds = [await app.publish(), await app.publish()]
    cluster.plane.call("DELETE", APPS, f"services/{app.name}")
    assert await app.collect() == with_caches(*builds)


@pytest.mark.parametrize("deletes", [True, False])
async def test_the_sweep_finds_what_was_missed_unless_deleting_is_off(app, namespaces, monkeypatch, deletes):
    monkeypatch.setattr(image_collector, "_FIRST_SWEEP_SECONDS", 0)
    builds = [await app.publish(), await app.publish()]
    collector = ImageCollector(*namespaces, KubernetesSettings(kubernetes_delete_images=deletes))
    sweeping = asyncio.create_task(collector.keep_sweeping())
    await eventually(lambda: sweeping.done() or app.tags() == with_caches(builds[1]))
    sweeping.cancel()
    await collector.close()
    assert app.tags() == with_caches(*builds[deletes:])


async def test_a_registry_that_refuses_is_logged_once(cluster, namespaces, tmp_path, monkeypatch, request):
    with Registry(tmp_path, can_delete=False) as registry:
        registry.start()
        monkeypatch.setenv("SHIPONCE_KUBERNETES_REGISTRY", f"{registry.address}/apps")

        def store_login(file):
            cluster.plane.call("PATCH", BUILDS, "secrets/push", {"stringData": {".dockerconfigjson": file.read_text()}})

        store_login(registry.auth_file)
        request.addfinalizer(lambda: store_login(cluster.registry.auth_file))
        app, collector = App("app", registry, namespaces), ImageCollector(*namespaces, KubernetesSettings())
        builds = [await app.publish() for _ in range(3)]
        with capture_logs() as logs:
            for _ in range(2):
                await collector.collect([app.name])
        await collector.close()
        assert app.tags() == with_caches(*builds)
    (entry,) = logs
    assert "status 405" in entry["cause"] and "builds.deleteImages" in entry["advice"]
    login = json.loads(registry.auth_file.read_text())["auths"][registry.address]["auth"]
    assert login not in str(entry) and base64.b64decode(login).decode() not in str(entry)
