"""Rows as the rest of the service sees them."""

from datetime import datetime
from typing import NamedTuple, Self

from shiponce.publish.store.database import Row
from shiponce.publish.store.schema import deployments


class Claim(NamedTuple):
    project_id: str
    deployment_id: str
    fence: int


class DeploymentRow(NamedTuple):
    id: str
    project_id: str
    number: int
    operation: str
    slug: str
    source_digest: str | None
    source_reference: str | None
    restored_deployment_id: str | None
    labels: str  # JSON
    variables_digest: bytes | None
    requested_by: str
    trace_parent: str | None
    create_time: datetime
    state: str
    last_sequence: int
    cursor: bytes | None
    artifact: str | None
    end_time: datetime | None
    url: str | None
    failure_kind: str | None
    failure_message: str | None
    replaced_by: str | None
    previous_deployment_id: str | None
    log_expire_time: datetime | None

    @classmethod
    def of(cls, row: Row) -> Self:
        """From a row that starts with DEPLOYMENT_COLUMNS."""
        return cls._make(row[: len(cls._fields)])


DEPLOYMENT_COLUMNS = [deployments.c[name] for name in DeploymentRow._fields]
