"""Encrypts ("seals") variables for storage, and stores a request so that its job can be finished after a crash."""

import base64
from collections.abc import Iterable

from cryptography.fernet import InvalidToken, MultiFernet

from shiponce import keys
from shiponce.orchestrator.disk.job import Request
from shiponce.orchestrator.disk.records import Step, Switch
from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from shiponce.v1 import orchestrator_pb2 as pb
from shiponce.v1.deployment_pb2 import Variable


def _cipher(settings: OrchestratorSettings) -> MultiFernet:
    """The first key encrypts, and any of them decrypts, so that keys can be rotated."""
    return keys.cipher([*settings.secret_key, settings.orchestrator_token, *settings.extra_orchestrator_tokens])


def seal(variables: Iterable[Variable], settings: OrchestratorSettings) -> str:
    data = pb.ReleaseRequest(variables=variables).SerializeToString()
    return _cipher(settings).encrypt(data).decode() if data else ""


def unseal(sealed: str, settings: OrchestratorSettings) -> list[Variable]:
    try:
        return list(pb.ReleaseRequest.FromString(_cipher(settings).decrypt(sealed)).variables) if sealed else []
    except InvalidToken:
        raise SetupError(
            "A release's variables were encrypted with a key that is no longer set. Add the previous "
            "SHIPONCE_SECRET_KEY to that setting or, if there was none, the previous SHIPONCE_ORCHESTRATOR_TOKEN to "
            "SHIPONCE_EXTRA_ORCHESTRATOR_TOKENS, and start again."
        ) from None


def to_switch(request: Request, settings: OrchestratorSettings) -> Switch:
    sealed = ""
    if isinstance(request, pb.ReleaseRequest):
        sealed = seal(request.variables, settings)
        request = pb.ReleaseRequest.FromString(request.SerializeToString())
        request.ClearField("variables")
    return Switch(request=base64.b64encode(request.SerializeToString()).decode(), sealed_variables=sealed)


def from_switch(step: Step, switch: Switch, settings: OrchestratorSettings) -> Request:
    if step == "remove":
        return pb.RemoveRequest.FromString(base64.b64decode(switch.request))
    request = pb.ReleaseRequest.FromString(base64.b64decode(switch.request))
    request.variables.extend(unseal(switch.sealed_variables, settings))
    return request
