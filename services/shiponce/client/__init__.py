"""The shiponce SDK. `Client` blocks and `AsyncClient` is for asyncio. They have the same methods.

To read the code of one call, start in `methods.py`. It calls `retrying.py`, which calls `transport.py`.
"""

from shiponce.client.advice import Action, NextAction, next_action
from shiponce.client.asynchronous import AsyncClient
from shiponce.client.blocking import Client
from shiponce.client.connection import Tls
from shiponce.client.enums import failure_name, operation_name, state_name
from shiponce.client.errors import (
    AlreadyExists,
    AppFrozen,
    AppSuspended,
    BadSource,
    ConfigurationError,
    DomainNotVerified,
    DomainTaken,
    FailedPrecondition,
    FileNotWritten,
    InternalError,
    InvalidArgument,
    LimitExceeded,
    LogExpired,
    NotFound,
    OutOfRange,
    PermissionDenied,
    ShiponceError,
    SlugTaken,
    TenantLimitReached,
    Unauthenticated,
    Unavailable,
)
from shiponce.client.naming import name_for
from shiponce.client.results import AlreadyPublishing, Outcome, Rekeyed, Result, Started, Upload, same_files
from shiponce.client.terminal import safe_text
from shiponce.client.timeline import TERMINAL_STATES, Timeline
from shiponce.v1.deployment_pb2 import AppHealth, Deployment, DeploymentEvent, Source
from shiponce.v1.domains_pb2 import DnsRecord, Domain
from shiponce.v1.previews_pb2 import Preview
from shiponce.v1.publish_pb2 import App, AppEvent

__all__ = [
    "TERMINAL_STATES",
    "Action",
    "AlreadyExists",
    "AlreadyPublishing",
    "App",
    "AppEvent",
    "AppFrozen",
    "AppHealth",
    "AppSuspended",
    "AsyncClient",
    "BadSource",
    "Client",
    "ConfigurationError",
    "Deployment",
    "DeploymentEvent",
    "DnsRecord",
    "Domain",
    "DomainNotVerified",
    "DomainTaken",
    "FailedPrecondition",
    "FileNotWritten",
    "InternalError",
    "InvalidArgument",
    "LimitExceeded",
    "LogExpired",
    "NextAction",
    "NotFound",
    "OutOfRange",
    "Outcome",
    "PermissionDenied",
    "Preview",
    "Rekeyed",
    "Result",
    "ShiponceError",
    "SlugTaken",
    "Source",
    "Started",
    "TenantLimitReached",
    "Timeline",
    "Tls",
    "Unauthenticated",
    "Unavailable",
    "Upload",
    "failure_name",
    "name_for",
    "next_action",
    "operation_name",
    "safe_text",
    "same_files",
    "state_name",
]
