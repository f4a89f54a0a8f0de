"""Encrypts ("seals") variables for storage, and stores a request so that its job can go on after a restart."""

import base64
from collections.abc import Iterable

from cryptography.fernet import InvalidToken, MultiFernet

from shiponce import keys
from shiponce.orchestrator.disk.records import Request, SealedRequest, Step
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


def seal_request(request: Request, settings: OrchestratorSettings) -> SealedRequest:
    sealed = ""
    if not isinstance(request, pb.RemoveRequest):
        sealed = seal(request.variables, settings)
        request = type(request).FromString(request.SerializeToString())
        request.ClearField("variables")
    return SealedRequest(request=base64.b64encode(request.SerializeToString()).decode(), sealed_variables=sealed)


def unseal_request(step: Step, sealed: SealedRequest, settings: OrchestratorSettings) -> Request:
    data = base64.b64decode(sealed.request)
    if step not in ("build", "release", "preview"):
        return pb.RemoveRequest.FromString(data)
    request = pb.BuildRequest.FromString(data) if step == "build" else pb.ReleaseRequest.FromString(data)
    request.variables.extend(unseal(sealed.sealed_variables, settings))
    return request
