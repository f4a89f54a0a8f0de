"""The statements for tenants' limits and usage. Triggers (migration 0007) enforce the limits and count builds."""

from sqlalchemy import select

from shiponce.publish.store.expressions import constant, parameter
from shiponce.publish.store.schema import limits
from shiponce.publish.store.statements import SqlFile

SET_LIMITS = SqlFile.load("set_limits")
# A tenant's own limits, and the defaults.
LIMITS = select(limits).where(limits.c.tenant.in_([parameter("tenant"), constant("")]))
USAGE = SqlFile.load("usage")
