"""Says what a deployment that succeeded has done, and whether that still holds."""

from contextlib import suppress

from shiponce.cli.describing import domain_advice
from shiponce.cli.formats import local_time
from shiponce.cli.printer import Printer
from shiponce.client import Client, Deployment, NotFound, ShiponceError, operation_name
from shiponce.v1 import deployment_pb2 as pb


def report_success(client: Client, printer: Printer, ended: Deployment) -> dict[str, object]:
    """Returns the fields that this operation adds to the result in JSON."""
    project = ended.project_id
    match ended.operation:
        case pb.OPERATION_PREVIEW:
            _report_preview(client, printer, ended)
            return {"preview_id": ended.id, "live": False}
        case pb.OPERATION_ADD_DOMAIN:
            return _report_domain(client, printer, ended)
        case pb.OPERATION_REMOVE_DOMAIN:
            printer.message(f"Removed {ended.route} from {project}.", "green")
        case pb.OPERATION_REMOVE_PREVIEW:
            printer.message(f"Removed {ended.route} from {project}. The live app is unchanged.", "green")
        case pb.OPERATION_IMPORT_DATA:
            printer.message(f"Replaced the data of {project}.", "green")
        case pb.OPERATION_DELETE:
            printer.message(f"{'Purged' if ended.purge else 'Deleted'} {project}.", "green")
        case pb.OPERATION_SUSPEND:
            printer.message(f"Suspended {project}. To undo it: shiponce resume {project}", "green")
        case pb.OPERATION_RESUME if not ended.url:
            printer.message(f"Resumed {project}. It stays offline until it is published.", "yellow")
        case _ if operation_name(ended.operation) == "unknown":  # A newer server's operation may put nothing online.
            printer.message("It succeeded.", "green")
        case _ if _is_live(client, ended):
            printer.message(f"Live at {ended.url}", "green")
        case _:
            printer.message("It succeeded, but is no longer the live one. See `shiponce history`.", "yellow")
    return {}


def _is_live(client: Client, deployment: Deployment) -> bool:
    try:
        app = client.get_app(deployment.project_id)
        return app.live_deployment_id == deployment.id and not (app.offline or app.HasField("suspension"))
    except ShiponceError as error:
        # The deployment is known to have succeeded. An outage or an expired token now must not turn that into an error,
        # so assume that it is live unless the app is gone.
        return not isinstance(error, NotFound)


def _report_preview(client: Client, printer: Printer, ended: Deployment) -> None:
    served = None
    try:
        served = next((each for each in client.list_previews(ended.project_id) if each.deployment.id == ended.id), None)
        is_gone = served is None
    except ShiponceError as error:  # As in `_is_live`, it is taken to be served unless the app is gone.
        is_gone = isinstance(error, NotFound)
    if is_gone:
        printer.message("The preview succeeded, but has since expired or been removed.", "yellow")
        return
    printer.message(f"Preview at {ended.url}", "green")
    if served and served.promoted:
        printer.message("It has been promoted, so the live app has the same build.")
        return
    expiry = f", and expires by {local_time(served.expire_time)}" if served else ""
    printer.message(f"It is not live{expiry}. To make it live: shiponce promote {ended.project_id} --from {ended.id}")


def _report_domain(client: Client, printer: Printer, ended: Deployment) -> dict[str, object]:
    printer.message(f"Added {ended.route} to {ended.project_id}.", "green")
    with suppress(ShiponceError):  # The deployment has succeeded, and must be reported even if this call fails.
        for domain in client.list_domains(ended.project_id):
            if domain.host == ended.route:
                for advice in domain_advice(domain):
                    printer.message(advice)
                return {"domain": domain}
        printer.warning("It has since been removed.")
    return {}
