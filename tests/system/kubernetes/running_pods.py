"""Runs the images of the simulated node's app pods with podman, for the tests that need an app's real answers."""

import socketserver
import subprocess
import threading
from contextlib import ExitStack

from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.waiting import until

_LIMITS = ("--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096")


class RunningPods(ExitStack):
    """Each pod has no network but its own. A port on this host's loopback is forwarded to the pod's port."""

    def __init__(self, podman, login):
        super().__init__()
        self._podman, self._login, self._origins, self._processes = podman, login, {}, {}

    def origin_of(self, pod, port="http"):
        """Starts the pod's containers if they are not running yet, and returns the URL at which a port is reached."""
        name, (app,) = pod.metadata["name"], pod.containers
        port = app["ports"][0]["containerPort"] if port == "http" else port
        if name not in self._processes:
            self._run(pod, app, f"--name={name}", "--network=none")
            self._processes[name] = self._podman("inspect", "--format={{.State.Pid}}", name).strip()
            for sidecar in pod.sidecars:
                self._run(pod, sidecar, f"--network=ns:/proc/{self._processes[name]}/ns/net")
        if (name, port) not in self._origins:
            # It is not 127.0.0.1, as a pod is not reached there.
            connect = ["nsenter", f"--target={self._processes[name]}", "--net", need("busybox"), "nc", "127.0.0.2"]
            connect.append(str(port))
            until(lambda: not subprocess.run(connect, input=b"", capture_output=True).returncode, interval=0.2)
            self._origins[name, port] = self._forward(connect)
        return self._origins[name, port]

    def _run(self, pod, container, *options):
        environment, _ = pod.prepare(container)
        variables = [f"--env={key}={value}" for key, value in environment.items() if key not in ("PATH", "HOME")]
        options = [*options, *variables, *_LIMITS, *self._login]
        if user := container["securityContext"].get("runAsUser"):
            options += [f"--user={user}", "--cap-drop=all"]
        self._podman("run", "-d", *options, container["image"], *container.get("args", []))

    def _forward(self, connect):
        def handle(connection, *_):
            connection.setblocking(True)
            subprocess.run(connect, stdin=connection, stdout=connection)

        server = self.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", free_port()), handle))
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_address[1]}"
