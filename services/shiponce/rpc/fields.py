"""The formats and limits of request fields. A check that fails raises INVALID_ARGUMENT, and names its field."""

import re
from collections.abc import Mapping, Sequence

from shiponce.rpc import route_names
from shiponce.rpc.errors import invalid
from shiponce.v1.deployment_pb2 import Source, Variable

MAX_LABELS = 32
MAX_REFERENCE_BYTES = 2048
MAX_VARIABLES = 200
MAX_VARIABLE_BYTES = 64 * 1024
MAX_ALL_VARIABLES_BYTES = 512 * 1024

_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}")
_SLUG = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_TEXT = re.compile(r"[^\x00-\x1f\x7f-\x9f]{0,256}")
_LABEL_KEY = re.compile(r"[a-z][a-z0-9_]{0,62}")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
# An http or https URL that has a host, and no spaces or control characters.
_URL = re.compile(r"https?://[^\s/?#\x00-\x1f\x7f-\x9f][^\s\x00-\x1f\x7f-\x9f]{0,2000}", re.IGNORECASE)


def _require_match(field: str, value: str, pattern: re.Pattern[str], description: str) -> None:
    if not pattern.fullmatch(value):
        raise invalid(field, f"must be {description}, but is {ascii(value[:70]) if value else 'empty'}.")


def check_id(field: str, value: str) -> None:
    """A valid id is safe to use as a file name: it has no slash, and does not start with a dot or a hyphen."""
    _require_match(field, value, _ID, "1 to 128 letters, digits or _.:@- and start with a letter, digit or underscore")


def check_optional_id(field: str, value: str) -> None:
    if value:
        check_id(field, value)


def check_project_or_tenant(project_id: str, tenant: str) -> None:
    check_optional_id("project_id", project_id)
    check_optional_id("tenant", tenant)
    if project_id and tenant:
        raise invalid("tenant", "must be empty if project_id is set. Name one of them.")


def check_slug(field: str, value: str) -> None:
    """A valid slug is one label of a host name."""
    _require_match(field, value, _SLUG, "1 to 63 lower-case letters, digits or hyphens, with no hyphen at either end")


def check_app_slug(field: str, slug: str) -> None:
    """Like `check_slug`, but it also refuses a preview's name, which the orchestrator is sent in place of a slug."""
    check_slug(field, slug)
    if route_names.is_preview_name(slug):
        raise invalid(field, "has the form that is reserved for previews. Choose a different one.")


def check_url(url: str) -> None:
    if not _URL.fullmatch(url):
        raise invalid("url", "must be an http or https URL of at most 2,000 characters, without spaces.")


def check_text(field: str, value: str) -> None:
    _require_match(field, value, _TEXT, "at most 256 characters, none of them a control character")


def check_source(source: Source) -> None:
    kind = source.WhichOneof("kind")
    if kind is None:
        raise invalid("source", "is empty. Pass the one that UploadSource returned, or a reference.")
    if kind == "archive_digest":
        _require_match(
            "source.archive_digest", source.archive_digest, _DIGEST, '"sha256:" and 64 lower-case hex digits'
        )
    elif not 0 < len(source.reference.encode()) <= MAX_REFERENCE_BYTES or "\0" in source.reference:
        raise invalid("source.reference", f"must be 1 to {MAX_REFERENCE_BYTES} bytes, without NUL.")


def check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > MAX_LABELS:
        raise invalid("labels", f"has {len(labels)} entries. Send at most {MAX_LABELS}.")
    for key, value in labels.items():
        _require_match("labels", key, _LABEL_KEY, "keyed by a lower-case letter, then up to 62 of those, digits or _")
        check_text(f"labels.{key}", value)


def check_variables(field: str, variables: Sequence[Variable]) -> None:
    """Checks each name and value, and the limits on all of them together."""
    if len(variables) > MAX_VARIABLES or sum(v.ByteSize() for v in variables) > MAX_ALL_VARIABLES_BYTES:
        limit = f"{MAX_VARIABLES} variables and {MAX_ALL_VARIABLES_BYTES // 1024} KiB"
        raise invalid(field, f"would give the app more than {limit}. Unset some first.")
    for variable in variables:
        name = variable.name
        _require_match(
            f"{field}.name", name, _VARIABLE_NAME, "1 to 128 letters, digits or _ and not start with a digit"
        )
        if name == "PORT" or name.startswith("SHIPONCE_"):
            raise invalid(f"{field}.name", f"is {name}, but the platform sets PORT and SHIPONCE_*. Leave it out.")
        if len(variable.value.encode()) > MAX_VARIABLE_BYTES or "\0" in variable.value:
            raise invalid(f"{field}.value", f"of {name} must be at most {MAX_VARIABLE_BYTES // 1024} KiB, without NUL.")
