"""What the builder's image can do in a real pod, with its user namespace and its limits."""

import hashlib
import io
import json
import platform as host
import tarfile

from tests.support.programs import need

DOCKERFILE = """
FROM docker-archive:/work/app/base.tar
COPY --link page /site/linked
RUN <<END
ulimit -n > /site/files
busybox cat /foreign > /site/index.html
END
CMD ["/bin/sh", "-c", "exec busybox httpd -f -p $PORT -h /site"]
"""


def _tar(files, **owners):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.uid = len(data), 0o755, owners.get(name, 0)
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


def base_image():
    """An image with a file whose owner does not exist in a pod's user namespace."""
    busybox = need("busybox").read_bytes()
    files = {"bin/busybox": busybox, "bin/sh": b'#!/bin/busybox sh\nexec /bin/busybox sh "$@"\n', "foreign": b"base"}
    layer = _tar(files, foreign=1_000_000)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[host.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": ["base:1"], "Layers": ["layer.tar"]}]
    texts = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return _tar({"layer.tar": layer, **texts})


def test_a_dockerfile_may_use_heredocs_links_many_files_and_a_base_with_high_ids(platform, project):
    ended = platform.publish(project, {"Dockerfile": DOCKERFILE, "base.tar": base_image(), "page": "linked"})
    assert ended.outcome == "SUCCEEDED", (ended.message, ended.log)
    assert [platform.get(project, path).text for path in ("/", "/linked")] == ["base", "linked"]
    assert int(platform.get(project, "/files").text) > 1024


def test_a_site_has_its_rules_and_keeps_a_hashed_file_through_the_cache(platform, project):
    script = "assets/index-D4fj2Kq1.js"
    for files in ({"index.html": "one", script: "old"}, {"index.html": "two", "_redirects": "/old /new 302"}):
        ended = platform.publish(project, files)
        assert ended.outcome == "SUCCEEDED", (ended.message, ended.log)
    assert platform.get(project, "/old").headers["Location"] == "/new"
    kept = platform.get(project, f"/{script}")
    assert kept.text == "old" and "immutable" in kept.headers["Cache-Control"]
