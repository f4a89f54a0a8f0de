"""Each kind of source goes through the real builder, and podman runs the image, with no network but its own."""

import pytest

from shiponce.v1.deployment_pb2 import Variable
from tests.support.programs import need
from tests.support.waiting import until

_SERVE = "httpd -f -p $HOST:$PORT"


@pytest.mark.timeout(900)
async def test_every_kind_of_source_serves(cluster, serving, caller, podman, runtime):
    start = f"echo $NODE_ENV > /tmp/mode; busybox {_SERVE}"
    server = f'build = "echo $WORD > index.html"\nstart = "{start}"\nhealth_path = "/index.html"\n'
    dockerfile = (
        'FROM scratch\nCOPY busybox /\nARG WORD KEY\nRUN ["/busybox", "sh", "-c", "echo $WORD$KEY > /index.html"]\n'
        'RUN --mount=type=secret,id=KEY ["/busybox", "cp", "/run/secrets/KEY", "/key"]\n'
        f'CMD ["/busybox", "sh", "-c", "/busybox {_SERVE}"]\n'
    )
    executable = 'build = "chmod +x busybox"\ndockerfile = "Dockerfile"\n'
    sources = {
        "site": {"index.html": "site\n", ".env": "hidden"},
        "server": {"shiponce.toml": server},
        "container": {"shiponce.toml": executable, "Dockerfile": dockerfile, "busybox": need("busybox").read_bytes()},
    }
    limits = ("--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096", "--security-opt=no-new-privileges")

    def get(kind, path):
        """Not at 127.0.0.1, as a pod is not reached there."""
        assert podman("inspect", "--format={{.State.Running}}", kind) == "true\n", podman("logs", kind)
        busybox = "/busybox" if kind == "container" else "busybox"
        return podman("exec", kind, busybox, "wget", "-Y", "off", "-qO-", f"http://127.0.0.2:8080{path}", check=False)

    for kind, files in sources.items():
        variables = [Variable(name="WORD", value=kind, unmasked=True), Variable(name="KEY", value="hunter22")]
        await caller.publish(1, await caller.upload(files), app=kind, variables=variables)
        (app,) = cluster.pods_behind(kind)[0].containers
        env = [f"--env={each['name']}={each['value']}" for each in app["env"]]
        podman("run", "-d", f"--name={kind}", "--network=none", *env, *limits, *runtime, app["image"])
        assert "hunter22" not in podman("image", "inspect", app["image"])
        assert until(lambda kind=kind: get(kind, "/"), interval=0.2) == f"{kind}\n"
    assert (get("site", "/a/route"), get("site", "/.env")) == ("site\n", "")
    assert get("container", "/key") == "hunter22"
    assert podman("exec", "server", "busybox", "cat", "/tmp/mode") == "production\n"
