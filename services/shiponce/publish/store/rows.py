"""Database rows, as the rest of the service sees them."""

from datetime import datetime
from operator import itemgetter
from typing import NamedTuple, Self

from shiponce.publish.store.database import Row
from shiponce.publish.store.schema import deployments


class Claim(NamedTuple):
    """The right to run one deployment of an app. It lasts until the deployment ends or the app's fence rises."""

    project_id: str
    deployment_id: str
    fence: int


class DeploymentRow(NamedTuple):
    """A row of `deployments`, without the columns that only SQL needs. schema.py explains the columns."""

    id: str
    project_id: str
    number: int
    operation: str
    slug: str
    source_digest: str | None
    source_reference: str | None
    tree_digest: str | None
    restored_deployment_id: str | None
    route: str | None
    max_previews: int | None
    labels: str  # A JSON object.
    no_cache: bool | None
    purge: bool | None
    forced: bool | None
    variables_digest: bytes | None
    requested_by: str
    credential: str | None
    tenant: str | None
    trace_parent: str | None
    create_time: datetime
    state: str
    last_sequence: int
    cursor: bytes | None
    waiting_for_slot: bool | None
    artifact: str | None
    end_time: datetime | None
    url: str | None
    failure_kind: str | None
    failure_message: str | None
    release_lost: bool | None
    release_step_cut_off: bool | None
    replaced_by: str | None
    previous_deployment_id: str | None
    log_expire_time: datetime | None

    @classmethod
    def from_row(cls, row: Row) -> Self:
        """Reads the fields by name, and ignores any other columns of the row."""
        return cls._make(_read_deployment_fields(row))


_read_deployment_fields = itemgetter(*DeploymentRow._fields)
DEPLOYMENT_COLUMNS = [deployments.c[name] for name in DeploymentRow._fields]
