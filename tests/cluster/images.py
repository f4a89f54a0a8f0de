"""Builds the three images from their own Dockerfiles, on a Debian root that stands in for the public base image.

`python -m tests.cluster.images FOLDER` builds them by hand. It needs root, debootstrap and buildah.
"""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import filelock

from tests.support.paths import REPOSITORY

_DOCKERFILES = {
    "services": ("Dockerfile", ""),
    "runtime": ("builder.Dockerfile", "runtime"),
    "builder": ("builder.Dockerfile", "builder"),
}
# With this, the build's downloads can pass any proxy that this host trusts.
_HOSTS_AUTHORITIES = "--volume=/usr/local/share/ca-certificates:/usr/local/share/ca-certificates:ro"
_INPUTS = ("pyproject.toml", "constraints.txt", "deploy/*Dockerfile*", "deploy/*.py", "generated/**/*", "services/**/*")


def build(folder: Path) -> Path:
    """Returns an OCI layout with the tags `services`, `runtime` and `builder`. Layers are cached in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    layout, stamp, digest = folder / "layout", folder / "built-from", _digest_of_inputs()
    with filelock.FileLock(folder / "lock"):
        if stamp.exists() and stamp.read_text() == digest:
            return layout
        stamp.unlink(missing_ok=True)
        _make_base(folder)
        for tag, (name, target) in _DOCKERFILES.items():
            file = REPOSITORY / "deploy" / name
            options = [f"--file={file}", f"--ignorefile={file}.dockerignore", f"--target={target}", f"--tag={tag}"]
            options += ["--layers", "--pull=never", "--isolation=chroot", "--build-arg=BASE=localhost/base"]
            _buildah(folder, "build", *options, _HOSTS_AUTHORITIES, REPOSITORY)
            _buildah(folder, "push", f"localhost/{tag}", f"oci:{layout}:{tag}")
        _drop_earlier_images(layout)
        stamp.write_text(digest)
    return layout


def _drop_earlier_images(layout):
    index, blobs = json.loads((layout / "index.json").read_text()), layout / "blobs" / "sha256"
    # An entry's only annotation is its tag, which an earlier image loses when a new one is pushed under that tag.
    index["manifests"] = [each for each in index["manifests"] if each.get("annotations")]
    used = {each["digest"].removeprefix("sha256:") for each in index["manifests"]}
    for manifest in [json.loads((blobs / name).read_text()) for name in used]:
        used |= {each["digest"].removeprefix("sha256:") for each in (manifest["config"], *manifest["layers"])}
    (layout / "index.json").write_text(json.dumps(index))
    for blob in blobs.iterdir():
        if blob.name not in used:
            blob.unlink()


def _digest_of_inputs():
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _INPUTS for path in REPOSITORY.glob(pattern)):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(bytes(path.relative_to(REPOSITORY)) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def _buildah(folder, *arguments):
    store = (f"--root={folder}/storage", f"--runroot={folder}/run", "--storage-driver=overlay")
    subprocess.run(["buildah", *store, *arguments], check=True, stdout=sys.stderr)


def _make_base(folder):
    """Makes the image `base`: a minimal Debian 12 without docs, locales or apt's caches, like bookworm-slim."""
    root, done = folder / "root", folder / "base-made"
    if done.exists():
        return
    shutil.rmtree(root, ignore_errors=True)
    uris = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", "Codename: bookworm"]
    mirror = subprocess.check_output(uris, text=True).split()[0]
    subprocess.run(["debootstrap", "--variant=minbase", "bookworm", root, mirror], check=True, stdout=sys.stderr)
    for unused in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "dev"):
        shutil.rmtree(root / unused)
        (root / unused).mkdir()
    (root / "etc/apt/apt.conf.d/no-cache").write_text(
        'Dir::Cache::pkgcache ""; Dir::Cache::srcpkgcache "";'
        'DPkg::Post-Invoke {"rm -f /var/cache/apt/archives/*.deb";};'
    )
    (folder / "Dockerfile").write_text("FROM scratch\nCOPY . /\nENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
    _buildah(folder, "build", "--tag=base", f"--file={folder}/Dockerfile", root)
    shutil.rmtree(root)
    done.touch()


if __name__ == "__main__":
    print(build(Path(sys.argv[1]).absolute()))
