"""Judges a new release's pods by the rules of the `local` back end.

Kubernetes' probes cannot do that alone. They take a 404 for a failure, and do not say what an app answered.
"""

import asyncio
from dataclasses import dataclass

import httpx2

from shiponce.orchestrator import health_rules, host_name
from shiponce.orchestrator.failures import Failed, PlatformFailed, Unhealthy
from shiponce.orchestrator.kubernetes import pod_status
from shiponce.orchestrator.kubernetes.api import Object

_CONNECT_SECONDS = 2
_NODE_LAG_SECONDS = 20  # A node reports a healthy pod as ready within this time.
# An app that does not answer is tried on these, so that the message can name the port on which it does listen.
_USUAL_PORTS = (8080, 80, 3000, 4000, 4321, 5000, 7860, 8000, 8501, 9000)


@dataclass(frozen=True)
class HealthCheck:
    """Decides whether a new release's pods are healthy.

    If `is_direct`, the orchestrator sends each pod an HTTP request. Otherwise it relies on the kubelet's probes.
    """

    host: str
    health_path: str
    timeout_seconds: float
    is_direct: bool

    @property
    def path(self) -> str:
        return self.health_path or "/"

    async def passes(self, pod: Object) -> bool:
        """Returns False if the pod may still become healthy, and raises Failed if it will not."""
        if failure := pod_status.release_failure(pod, self.timeout_seconds):
            raise failure
        if not (running := pod_status.state(pod, "app").get("running")):
            return False
        # This is read before the request, so that every app is asked at least once after its time has run out.
        is_late = pod_status.age(running["startedAt"]) > self.timeout_seconds
        if not self.is_direct:
            if is_late and not pod_status.is_ready(pod):
                also = f", and that {self.path} answers with a status below 400" if self.health_path else ""
                raise self._unhealthy(f"{_advice_on_listening(pod)}{also}.")
            return pod_status.is_ready(pod)
        if not pod["status"].get("podIP"):
            return False
        status = await self.status_of(pod)
        if health_rules.is_healthy(status, self.health_path):
            # We accept a redirect, but the kubelet's probe follows it. If the pod is still not ready long after the
            # timeout, the page that the redirect leads to must be failing.
            is_long_late = pod_status.age(running["startedAt"]) > self.timeout_seconds + _NODE_LAG_SECONDS
            if is_long_late and status and status >= 300 and self.health_path and not pod_status.is_ready(pod):
                raise self._unhealthy(
                    f"{self.path} redirects to a page that fails, and Kubernetes follows that redirect. Set "
                    "health_path in shiponce.toml to a page that answers with status 200."
                )
            return pod_status.is_ready(pod)
        if is_late:
            raise await self._explain(pod, status)
        return False

    async def status_of(self, pod: Object) -> int | None:
        """Returns the status of the pod's answer, if it gives one. Raises Unhealthy if it rejects the host name."""
        async with new_client() as client:
            status, _ = await host_name.get(client, origin_of(pod) + self.path, self.host)
            if status == 400:
                await host_name.require_accepted(client, origin_of(pod), self.path, self.host)
        return status

    async def _explain(self, pod: Object, status: int | None) -> Failed:
        if status:
            return self._unhealthy(health_rules.explain_status(status, self.health_path))
        address, port = pod["status"]["podIP"], port_of(pod)
        if await _accepts_connections(address, port):
            return self._unhealthy(
                f"It listens on port {port}, but does not answer {self.path}. Check that it speaks plain HTTP."
            )
        if pod_status.is_ready(pod):
            return PlatformFailed(
                f"The app's node reaches its port, but the orchestrator cannot connect to {origin_of(pod)}. Tell the "
                "platform's operator to let that traffic through, or to turn off the chart's apps.directChecks."
            )
        are_open = await asyncio.gather(*(_accepts_connections(address, each) for each in _USUAL_PORTS))
        if any(are_open):
            other = _USUAL_PORTS[are_open.index(True)]
            return self._unhealthy(
                f"It listens on port {other}, and not on $PORT ({port}). Put `port = {other}` in shiponce.toml."
            )
        return self._unhealthy(f"{_advice_on_listening(pod)}. If it has a fixed port, set `port` in shiponce.toml.")

    def _unhealthy(self, cause: str) -> Unhealthy:
        return Unhealthy(f"The app was not healthy within {self.timeout_seconds:g} seconds. {cause}")


def new_client(headers: dict[str, str] | None = None) -> httpx2.AsyncClient:
    """Returns an HTTP client for requests to pods and to the ingress controller.

    It checks no certificate. The requests carry no secret, and the controller is called at an internal address, which
    its certificate does not name.
    """
    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    all_headers = {"user-agent": "shiponce-probe", **(headers or {})}
    return httpx2.AsyncClient(trust_env=False, verify=False, timeout=timeout, headers=all_headers)


def origin_of(pod: Object) -> str:
    address = pod["status"]["podIP"]
    return f"http://{f'[{address}]' if ':' in address else address}:{port_of(pod)}"


def port_of(pod: Object) -> int:
    return int(pod["spec"]["containers"][0]["ports"][0]["containerPort"])


def _advice_on_listening(pod: Object) -> str:
    return f"Check that it listens on $PORT ({port_of(pod)}), on 0.0.0.0 and not only on localhost"


async def _accepts_connections(address: str, port: int) -> bool:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, writer = await asyncio.open_connection(address, port)
    except OSError:
        return False
    writer.close()
    return True
