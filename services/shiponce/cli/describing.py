"""The short descriptions of apps and deployments that tables show."""

import time

from shiponce.cli.formats import format_duration, local_time
from shiponce.client import App, Deployment, Domain, failure_name, operation_name, state_name
from shiponce.client.enums import certificate_state_name
from shiponce.v1.deployment_pb2 import DEPLOYMENT_STATE_FAILED
from shiponce.v1.domains_pb2 import DOMAIN_STATE_ACTIVE, DOMAIN_STATE_UNVERIFIED


def app_state(app: App) -> str:
    if app.HasField("suspension"):
        return "suspended" if app.offline else "suspended, not yet offline"
    if app.running_deployment_id:
        return "publishing"
    state = "live" if app.url and not app.offline else "not live"
    return f"{state}, frozen" if app.HasField("freeze") else state


def last_outcome(app: App) -> str:
    if not app.HasField("last_outcome"):
        return ""
    last = app.last_outcome
    kind = f" ({failure_name(last.failure_kind)})" if last.state == DEPLOYMENT_STATE_FAILED else ""
    return f"{operation_name(last.operation)} {state_name(last.state)}{kind}"


def deployment_state(deployment: Deployment) -> str:
    return "waiting for a slot" if deployment.waiting_for_slot else state_name(deployment.state)


def deployment_operation(deployment: Deployment) -> str:
    return "purge" if deployment.purge else operation_name(deployment.operation)


def certificate_state(domain: Domain) -> str:
    if domain.state != DOMAIN_STATE_ACTIVE:
        return ""
    certificate = domain.certificate
    expiry = f", until {local_time(certificate.expire_time)}" if certificate.HasField("expire_time") else ""
    return certificate_state_name(certificate.state).replace("_", " ") + expiry


def domain_advice(domain: Domain) -> list[str]:
    """What the domain still needs before visitors reach the app there. Each message names the host."""
    advice = []
    if domain.needed_records:
        records = "".join(f"\n{each.name}  {each.type}  {each.value}" for each in domain.needed_records)
        advice.append(f"{domain.host} still needs, in DNS:{records}")
    if domain.state == DOMAIN_STATE_UNVERIFIED:
        advice.append(f"{domain.host} is not served yet. Once its TXT record exists, run `shiponce domains add` again.")
    return advice + [f"{domain.host}: {text}" for text in (domain.dns_problem, domain.certificate.detail) if text]


def duration(deployment: Deployment) -> str:
    """How long it took or, if it has not ended, has taken so far."""
    end = deployment.end_time.ToMilliseconds() / 1000 if deployment.HasField("end_time") else time.time()
    return format_duration(max(end - deployment.create_time.ToMilliseconds() / 1000, 0))
