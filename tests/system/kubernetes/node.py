"""Stands in for a kubelet, which needs machine-wide kernel settings.

A Job's containers really run, one after another, as processes of this host with their own variables and volumes, but
with no isolation or limits. A release step runs in a folder with the small files of its image. An app's image is really
pulled but not run: a file in it, `behaviour`, says what status to report. Sidecars and the services' own pods are only
marked ready. The API server fetches logs from here as from any node.
"""

import base64
import contextlib
import datetime
import ipaddress
import itertools
import json
import os
import shutil
import ssl
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
import psutil

from tests.support.ports import free_port

NAME = "simulated"
# An EndpointSlice cannot hold a loopback address. These are reserved for tests, and nothing connects to them.
_ADDRESSES = map(ipaddress.ip_address, itertools.count(int(ipaddress.ip_address("198.18.0.1"))))


class Node:
    def __init__(self, folder, plane, registry):
        self.folder, self.plane, self.registry = folder, plane, registry
        self.pods = {}  # By namespace and name.
        self.errors = []
        self.slow_apps_ready = threading.Event()
        self._closing = threading.Event()

    def __enter__(self):
        (self.folder / "bin").mkdir()
        for name, arguments in (("shiponce-python", ""), ("shiponce", "-m shiponce.cli")):  # As the images have them.
            (self.folder / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
            (self.folder / "bin" / name).chmod(0o755)
        self._server = ThreadingHTTPServer(("127.0.0.1", free_port()), _Logs)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.plane.certificate, self.plane.key)
        self._server.socket, self._server.node = tls.wrap_socket(self._server.socket, server_side=True), self
        room = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "500"}
        status = {
            "capacity": room,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        self.plane.http.post("api/v1/nodes", json={"metadata": {"name": NAME}, "status": status}).raise_for_status()
        self.set_full(False)
        for target in (self._server.serve_forever, self._watch):
            threading.Thread(target=target, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        for pod in list(self.pods.values()):
            pod.end()
        self._server.shutdown()
        self._server.server_close()

    def set_full(self, full):
        body, headers = (
            {"spec": {"taints": [], "unschedulable": full}},
            {"Content-Type": "application/merge-patch+json"},
        )
        self.plane.http.patch(f"api/v1/nodes/{NAME}", json=body, headers=headers).raise_for_status()

    def pod_of(self, work):
        """The newest pod whose name starts so."""
        return [pod for (_, name), pod in list(self.pods.items()) if name.startswith(work)][-1]

    def _watch(self):
        parameters = {"watch": "true", "fieldSelector": f"spec.nodeName={NAME}"}
        while not self._closing.is_set():
            with (
                contextlib.suppress(httpx2.HTTPError, RuntimeError),
                self.plane.http.stream("GET", "api/v1/pods", params=parameters, timeout=None) as events,
            ):
                for event in map(json.loads, events.iter_lines()):
                    if event["type"] != "ERROR":
                        self._see(event["type"], event["object"])

    def _see(self, change, spec):
        key = (spec["metadata"]["namespace"], spec["metadata"]["name"])
        if key not in self.pods:
            self.pods[key] = Pod(self, spec)
            threading.Thread(target=self.pods[key].live, daemon=True).start()
        if change == "DELETED" or "deletionTimestamp" in spec["metadata"]:
            self.pods[key].end()


class Pod:
    def __init__(self, node, spec):
        self.node, self.metadata, self.spec = node, spec["metadata"], spec["spec"]
        self.folder = node.folder / self.metadata["uid"]
        self.folder.mkdir()
        containers = [*self.spec.get("initContainers", []), *self.spec["containers"]]
        self.sidecars = [each for each in containers if each.get("restartPolicy") == "Always"]
        self.containers = [each for each in containers if each not in self.sidecars]
        self.states = {each["name"]: {"waiting": {"reason": "PodInitializing"}} for each in self.containers}
        self.states |= {each["name"]: {"running": {"startedAt": _now()}} for each in self.sidecars}
        self.files, self.processes = {}, []
        self.address = str(next(_ADDRESSES))
        self.rotated = {}  # For a container, how many bytes of its log are gone.
        self.deleted = threading.Event()
        self._eviction, self._cause = {}, {}
        self._lock = threading.Lock()

    def live(self):
        try:
            is_app = self.containers[0]["name"] == "app"
            if is_app and not self._pull():
                self._report("Pending")
            elif self.spec["restartPolicy"] == "Never":
                self._run_job()
            elif is_app:
                self._pretend_app()
            else:
                self._report("Running", ready=True)
            self.deleted.wait()
            self._call("DELETE", body={"gracePeriodSeconds": 0})
            shutil.rmtree(self.folder / "volumes", ignore_errors=True)
        except Exception:
            self.node.errors.append(traceback.format_exc())

    def end(self):
        self.deleted.set()
        self._kill()

    def evict(self, message):
        self._eviction = {"reason": "Evicted", "message": message}
        self._kill()

    def run_out_of_memory(self):
        self._cause = {"reason": "OOMKilled"}
        self._kill()

    def crash(self, ended):
        self.states["app"] = {"waiting": {"reason": "CrashLoopBackOff"}}
        self._report("Running", last={"terminated": ended})

    def _kill(self):
        with self._lock:
            if self.processes and self.processes[-1].poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    top = psutil.Process(self.processes[-1].pid)
                    top.suspend()
                    for process in [*top.children(recursive=True), top]:
                        with contextlib.suppress(psutil.NoSuchProcess):
                            process.kill()

    def _run_job(self):
        code = 0
        for name, text in self.files.items():
            (self.folder / name).write_text(text)
        for container in self.containers:
            name, (environment, inside) = container["name"], self.prepare(container)
            command = container.get("command", ["shiponce"]) + container.get("args", [])
            command = [word.replace("$$", "$") for word in command]  # A kubelet takes $$ for an escaped $.
            with self._lock, self.log(name).open("wb") as log:
                if self.deleted.is_set():
                    code = 137
                    break
                folder = inside(container.get("workingDir", self.folder))
                options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
                self.processes.append(subprocess.Popen(command, cwd=folder, env=environment, **options))
            self.states[name] = {"running": {"startedAt": _now()}}
            self._report("Pending" if container is not self.containers[-1] else "Running")
            code = self.processes[-1].wait()
            code = code if code >= 0 else 128 - code
            result = Path(inside(container["terminationMessagePath"]))
            message = result.read_bytes()[:4096].decode(errors="replace") if result.exists() else ""
            self.states[name] = {
                "terminated": {"exitCode": code, "message": message, "finishedAt": _now(), **self._cause}
            }
            if code:
                break
        self._report("Failed" if code else "Succeeded", **self._eviction)

    def _pull(self):
        try:
            self.files = self.node.registry.top_layer(self.containers[0]["image"])
        except httpx2.HTTPError:
            self.states["app"] = {"waiting": {"reason": "ImagePullBackOff"}}
            return False
        return True

    def _pretend_app(self):
        environment, _ = self.prepare(self.containers[0])
        self.log("app").write_text(f"KEY is {environment.get('KEY')}, MODE is {environment.get('MODE')}\n")
        behaviour = self.files.get("behaviour", "")
        if ended := {"crash": {"exitCode": 3}, "oom": {"exitCode": 137, "reason": "OOMKilled"}}.get(behaviour):
            return self.crash(ended)
        self.states["app"] = {"running": {"startedAt": _now()}}
        if behaviour == "slow":
            self._report("Running")
            while not self.node.slow_apps_ready.wait(0.05):
                if self.deleted.is_set():
                    return None
        return self._report("Running", ready=True)

    def prepare(self, container):
        """A container's variables, and a function from one of its paths to this host's."""
        mounts = {container["terminationMessagePath"]: self.folder / f"{container['name']}.result"}
        volumes = {volume["name"]: volume for volume in self.spec.get("volumes", [])}
        for mount in container.get("volumeMounts", []):
            folder = mounts[mount["mountPath"]] = self.folder / "volumes" / mount["name"]
            folder.mkdir(parents=True, exist_ok=True)
            if secret := volumes[mount["name"]].get("secret"):
                for key, value in self._secret(secret["secretName"]).items():
                    (folder / key).write_bytes(value)

        def inside(path):
            if not Path(path).is_relative_to(self.node.folder.parent):
                for point, folder in mounts.items():
                    if Path(path).is_relative_to(point):
                        return str(folder / Path(path).relative_to(point))
            return path

        environment = {"PATH": f"{self.node.folder}/bin:{os.environ['PATH']}", "HOME": str(self.folder)}
        # A build reaches npm's registry in the way that this machine does.
        names = ("NODE_EXTRA_CA_CERTS", "NPM_CONFIG_REGISTRY", "HTTPS_PROXY")
        environment |= {name: value for name, value in os.environ.items() if name.upper() in names}
        environment["NO_PROXY"] = "127.0.0.1,localhost"
        for source in container.get("envFrom", []):
            environment |= {key: value.decode() for key, value in self._secret(source["secretRef"]["name"]).items()}
        for variable in container.get("env", []):
            if not (key := variable.get("valueFrom", {}).get("secretKeyRef")):
                environment[variable["name"]] = inside(variable.get("value", ""))
            elif key["key"] in (values := self._secret(key["name"])) or not key.get("optional"):
                environment[variable["name"]] = values[key["key"]].decode()
        return environment, inside

    def log(self, container):
        return self.folder / f"{container}.log"

    def _secret(self, name):
        secret = self.node.plane.call("GET", self.metadata["namespace"], f"secrets/{name}")
        assert secret or self.deleted.wait(30), f"The Secret {name} is missing."
        return {key: base64.b64decode(value) for key, value in (secret or {}).get("data", {}).items()}

    def _report(self, phase, ready=False, last=None, **more):
        def statuses(containers):
            fixed = {"ready": ready, "restartCount": int(bool(last)), "lastState": last or {}, "imageID": ""}
            return [
                {**fixed, "name": c["name"], "image": c["image"], "state": self.states[c["name"]]} for c in containers
            ]

        status = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": _now()}],
            "initContainerStatuses": statuses(self.spec.get("initContainers", [])),
            "containerStatuses": statuses(self.spec["containers"]),
        }
        if self.containers[0]["name"] == "app":
            status["podIP"] = self.address
        self._call("PATCH", "/status", {"status": status | more})

    def _call(self, method, part="", body=None):
        self.node.plane.call(method, self.metadata["namespace"], f"pods/{self.metadata['name']}{part}", body)


class _Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        _, _, namespace, name, container = url.path.split("/")
        options, pod = dict(parse_qsl(url.query)), self.server.node.pods.get((namespace, name))
        if not pod or not pod.log(container).exists():
            return self.send_error(400)
        self.send_response(200)
        self.end_headers()
        with pod.log(container).open("rb") as log, contextlib.suppress(OSError):
            log.seek(pod.rotated.get(container, 0))
            if "tailLines" in options:
                self.wfile.writelines(log.readlines()[-int(options["tailLines"]) :])
            while True:
                following = options.get("follow") == "true" and "running" in pod.states[container]
                self.wfile.write(log.read())
                if not following or pod.deleted.wait(0.02):
                    return None

    def log_message(self, *_):
        pass


def _now():
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
