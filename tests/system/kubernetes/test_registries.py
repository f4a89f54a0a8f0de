"""The builder's pulls and pushes, with the real crane and buildah, against real registries. No cluster is needed."""

import json
import os
import subprocess

import pytest

from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.kubernetes.builder import BuildSpec, images, inputs, registries
from shiponce.orchestrator.kubernetes.builder.stage import Stage
from tests.support.programs import need
from tests.system.kubernetes.registry import Registry, tar_of


def started(folders, **options):
    need("crane")
    with Registry(folders.mktemp("registry"), **options) as registry:
        registry.start()
        yield registry


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    yield from started(tmp_path_factory)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    yield from started(tmp_path_factory, user="another")


@pytest.fixture
def mirror(tmp_path_factory):
    yield from started(tmp_path_factory, user="")


@pytest.fixture
def stage_for(ours, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(inputs.PUSH_LOGIN_VARIABLE, str(ours.auth_file))
    (tmp_path / "layer.tar").write_bytes(tar_of({"page": "app"}))

    def stage_for(runtime_image=""):
        spec = BuildSpec("", "", runtime_image, f"{ours.address}/apps/one:build", True, 120, 1 << 20, 1, 1)
        return Stage(spec, [], PlatformFailed("too slow"))

    return stage_for


def push_app(stage):
    return registries.push_on_runtime_image(stage, [stage.folder / "layer.tar"], stage.spec.image)


def base_layer(registry, image):
    manifest = registry.http.get(f"apps/one/manifests/{image.rpartition('@')[2]}").raise_for_status().json()
    return manifest["layers"][0]["digest"]


def test_a_private_runtime_image_elsewhere_is_read_with_the_pull_login(ours, elsewhere, stage_for, monkeypatch):
    elsewhere.put_image("runtime", "1", {"base": "private"})
    stage = stage_for(f"{elsewhere.address}/runtime:1")
    with pytest.raises(PlatformFailed, match=r"images\.pullSecret has a login for it"):
        push_app(stage)
    monkeypatch.setenv(inputs.PULL_LOGIN_VARIABLE, str(elsewhere.auth_file))
    assert ours.top_layer(push_app(stage)) == {"page": "app"}


@pytest.mark.parametrize("pull_secret", ["missing", "refused"])
def test_the_push_login_still_reads_the_runtime_image(ours, stage_for, monkeypatch, tmp_path, pull_secret):
    ours.put_image("runtime", "1", {"base": "ours"})
    monkeypatch.setenv(inputs.PULL_LOGIN_VARIABLE, str(tmp_path / "pull.json"))
    if pull_secret == "refused":
        (tmp_path / "pull.json").write_text(json.dumps({"auths": {ours.address: {"username": "a", "password": "b"}}}))
    assert ours.top_layer(push_app(stage_for(f"{ours.address}/runtime:1"))) == {"page": "app"}


def test_a_digest_pins_the_runtime_image_although_its_tag_has_moved(ours, stage_for):
    digest = ours.put_image("runtime", "moved", {"base": "old"})
    old = base_layer(ours, push_app(stage_for(f"{ours.address}/runtime:moved")))
    ours.put_image("runtime", "moved", {"base": "new"})
    assert base_layer(ours, push_app(stage_for(f"{ours.address}/runtime:moved"))) != old
    assert base_layer(ours, push_app(stage_for(f"{ours.address}/runtime:moved@{digest}"))) == old


def test_a_runtime_image_may_be_an_index_of_architectures(ours, stage_for):
    entries = []
    for architecture in ("s390x", "amd64", "arm64"):
        digest = ours.put_image("runtime", architecture, {"base": architecture})
        manifest = ours.http.get(f"runtime/manifests/{digest}")
        entry = {"mediaType": manifest.json()["mediaType"], "digest": digest, "size": len(manifest.content)}
        entries.append({**entry, "platform": {"os": "linux", "architecture": architecture}})
    index = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": entries}
    digest = ours.put_manifest("runtime", "all", index)
    own = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    expected = base_layer(ours, push_app(stage_for(f"{ours.address}/runtime:{own}")))
    assert base_layer(ours, push_app(stage_for(f"{ours.address}/runtime:all@{digest}"))) == expected


@pytest.fixture
def layout(ours, stage_for, tmp_path):
    ours.put_image("runtime", "1", {"base": "ours"})
    image = f"{ours.address}/runtime:1"
    stage = stage_for(image)
    registries.crane(
        stage, "No pull.", "pull", "--format=oci", image, "image", logins=registries.find_runtime_image(stage)[1]
    )
    return tmp_path / "image"


def test_equal_contents_never_share_a_digest(ours, stage_for, layout):
    stage = stage_for(f"{ours.address}/runtime:1")
    name = stage.spec.image

    def push_cache():
        registries.push_archive(stage, stage.folder / "layer.tar", name)
        return registries.crane(stage, "No digest.", "digest", name)

    for push in (lambda: push_app(stage), lambda: registries.push_layout(stage, layout, name), push_cache):
        first, second = push(), push()
        assert first != second and base_layer(ours, first) == base_layer(ours, second)


@pytest.mark.parametrize("damage", ["link", "path", "pipe"])
def test_a_layout_cannot_make_the_push_read_another_file(ours, stage_for, layout, damage):
    index = layout / "index.json"
    (entry,) = json.loads(index.read_text())["manifests"]
    index.unlink()
    if damage == "link":
        index.symlink_to(ours.auth_file)
    elif damage == "path":
        index.write_text(json.dumps({"manifests": [{**entry, "digest": f"sha256:{ours.auth_file}"}]}))
    else:
        os.mkfifo(index)
    with pytest.raises(BuildFailed, match="only in its own folder"):
        registries.push_layout(stage_for(), layout, f"{ours.address}/apps/one:damaged")
    assert "damaged" not in ours.tags("apps/one")


def test_a_named_pipe_in_place_of_the_images_settings_is_refused(stage_for, tmp_path):
    (tmp_path / "layers").mkdir()
    os.mkfifo(tmp_path / "layers" / "settings.json")
    with pytest.raises(BuildFailed, match="special file"):
        images.push(stage_for())


def test_buildah_takes_a_base_image_from_its_registrys_mirror(elsewhere, mirror, stage_for, monkeypatch, tmp_path):
    mirror.put_image("copies/only-mirrored", "1", {"base": "mirrored"})
    storage = (f"--root={tmp_path}/root", f"--runroot={tmp_path}/run", "--storage-driver=vfs")
    pull = [need("buildah"), *storage, "pull", "--retry=0", f"{elsewhere.address}/only-mirrored:1"]
    for mirrors in ({}, {elsewhere.address: f"{mirror.address}/copies"}):
        monkeypatch.setenv(inputs.MIRRORS_VARIABLE, json.dumps(mirrors))
        done = subprocess.run(pull, env=os.environ | registries.mirror_environment(stage_for()), capture_output=True)
        assert (done.returncode == 0) == bool(mirrors), done.stderr
    pull[-1] = f"{elsewhere.address}/no-such-image:1"
    missing = subprocess.run(pull, env=os.environ | registries.mirror_environment(stage_for()), capture_output=True)
    assert b"manifest unknown" in missing.stderr
