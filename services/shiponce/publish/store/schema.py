"""The tables, with a constraint for each rule that can have one. Compiling a statement adds the schema's name."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

metadata = MetaData()
Time = DateTime(timezone=True)
# Keys are compared byte by byte. That is faster, and an upgrade of the system's collations cannot reorder an index.
Key = Text(collation="C")


def _required(name: str, *details: Any, default: str | None = None) -> Column[Any]:
    return Column(name, *details, nullable=False, server_default=text(default) if default else None)


# One row for each project. It is kept even after a delete, so that its fence and sequence numbers never go back.
apps = Table(
    "apps",
    metadata,
    Column("project_id", Key, primary_key=True),
    # The claim. The fence rises whenever the claim is taken or changes hands.
    Column("running_deployment_id", Key),
    _required("fence", BigInteger, default="0"),
    Column("owner", Key),  # The name of a replica. A running deployment has none once it has been handed over.
    Column("heartbeat_time", Time),
    Column("waiting_deployment_id", Key),
    # The head of the app's log. It rises by one with each change of state of any of the app's deployments.
    _required("last_sequence", BigInteger, default="0"),
    # True if a deployment found the orchestrator's fence ahead of this one, as after a restore, and raised this one.
    # The fences then no longer show that commits were lost, so this tells reconcile, which clears it.
    Column("lost_commits", Boolean),
    # What is online.
    Column("slug", Key),  # It is NULL before the first publish, and after a delete.
    Column("url", Text),
    Column("live_deployment_id", Key),
    Column("retained_artifacts", JSONB),  # The artifacts that a rollback can use. NULL means all of them.
    Column("variables", LargeBinary),  # They are encrypted.
    Column("variables_digest", LargeBinary),
    # What an operator has decided. The triggers of migration 0008 enforce a suspension and a freeze.
    Column("tenant", Key),
    Column("token_generation", BigInteger),  # A purge increments it, which revokes older credentials. NULL means 0.
    Column("suspend_time", Time),
    Column("suspend_reason", Text),
    Column("offline", Boolean),  # True from the success of a suspend until a release is served again.
    Column("freeze_time", Time),
    Column("freeze_reason", Text),
    CheckConstraint("(running_deployment_id IS NULL) = (heartbeat_time IS NULL)", name="a_claim_has_a_heartbeat"),
    CheckConstraint("owner IS NULL OR running_deployment_id IS NOT NULL", name="an_owner_has_a_claim"),
    CheckConstraint("waiting_deployment_id IS NULL OR running_deployment_id IS NOT NULL", name="none_waits_idle"),
    Index("claims_by_owner", "owner", postgresql_where=text("running_deployment_id IS NOT NULL")),
    Index("apps_by_tenant", "tenant", "project_id", postgresql_where=text("tenant IS NOT NULL")),
    Index(
        "restricted_apps", "project_id", postgresql_where=text("suspend_time IS NOT NULL OR freeze_time IS NOT NULL")
    ),
)

# One row for each replica that is running, or ran in the last day. Replicas of the first version have none.
# The trigger `owner_knows_operation` on `apps` (see migrations 0002 and 0008) reads `operations`. If a replica takes
# over a deployment that it does not know how to run, the trigger leaves the claim without an owner.
replicas = Table(
    "replicas",
    metadata,
    Column("name", Key, primary_key=True),
    _required("operations", ARRAY(Text)),  # The operations that it can run.
    _required("renew_time", Time),
    _required("resume_time", Time),  # Unless it renews this row by then, other replicas resume its claims.
    Column("reconnect_time", Time),  # When it last came back after a long gap between renewals.
    Column("secret_key_id", LargeBinary),  # Tells apart the keys with which replicas encrypt. It is not secret.
)

# The slugs that each project has reserved: its own, and those that its running and waiting deployments ask for.
# An insert ignores a conflict on the primary key, so `slug_has_one_project` fails only for another project's slug.
slugs = Table(
    "slugs",
    metadata,
    Column("project_id", Key, ForeignKey(apps.c.project_id), primary_key=True),
    Column("slug", Key, primary_key=True),
    UniqueConstraint("slug", name="slug_has_one_project"),
)

# An app's other addresses: its previews and its custom domains. Only the triggers of migration 0010 add and delete
# rows, in the statement that starts or ends a deployment, so the rows stay as they are for whoever holds the claim.
# They are apart from `slugs` because a replica of the first version deletes every row there but the app's own slug.
# A slug has no dot, and never has the form of a preview's name, so no name can be in both tables.
routes = Table(
    "routes",
    metadata,
    Column("name", Key, primary_key=True),  # A preview's name, or a host. The key gives each name one owner.
    _required("project_id", Key, ForeignKey(apps.c.project_id)),
    _required("is_preview", Boolean),
    _required("deployment_id", Key),  # The deployment that added it, and that deployment's `number`.
    _required("number", BigInteger),
    _required("create_time", Time, default="now()"),
    Column("removal_time", Time),  # When a replica last tried to remove this preview because it had expired.
    Index("routes_by_project", "project_id"),
    Index("previews_by_age", "create_time", postgresql_where=text("is_preview")),
)

# The custom domains that a project has asked for, and has yet to prove control of. A row gives no right to its host.
unverified_domains = Table(
    "unverified_domains",
    metadata,
    Column("project_id", Key, ForeignKey(apps.c.project_id), primary_key=True),
    Column("host", Key, primary_key=True),
    _required("proof", Text),  # The value that the host's TXT record must have.
)

deployments = Table(
    "deployments",
    metadata,
    Column("id", Key, primary_key=True),
    _required("project_id", Key, ForeignKey(apps.c.project_id)),
    _required("number", BigInteger),  # The sequence number, in the app's log, of its first event.
    # What was asked for.
    _required("operation", Text),
    _required("slug", Key),
    _required("keeps_slug", Boolean),  # No slug was named, so it takes the app's when its wait ends.
    Column("source_digest", Key),
    Column("source_reference", Text),
    Column("tree_digest", Text),  # A copy of its source's, which retention may remove sooner.
    Column("restored_deployment_id", Key),  # The release that a rollback, rename, resume or promote puts online.
    Column("route", Key),  # The name in `routes` that it adds or removes.
    Column("max_previews", Integer),  # For a preview: how many the app keeps afterwards, including this one.
    _required("labels", JSONB),
    Column("no_cache", Boolean),  # True if its build must not use the app's cache.
    _required("inputs", LargeBinary),  # A digest of the request without its slug: see `plans.Request.inputs`.
    Column("variables", LargeBinary),  # A copy of the app's variables, made when the deployment was admitted.
    Column("variables_digest", LargeBinary),
    Column("purge", Boolean),  # True for a delete that also erases the app's history.
    Column("forced", Boolean),  # True for a suspend or a forced rollback, which callers cannot displace.
    _required("requested_by", Text),
    Column("credential", Text),  # As in `audit`.
    Column("tenant", Key),  # The one that its app had when it was admitted.
    Column("trace_parent", Text),  # With this, its trace goes on in whichever replica runs it.
    _required("create_time", Time, default="now()"),
    # How far it has come.
    _required("state", Text),
    _required("last_sequence", BigInteger, default="1"),
    Column("cursor", LargeBinary),  # The place in the orchestrator's output that the log has reached.
    Column("waiting_for_slot", Boolean),
    # When its last wait, for the claim or for a slot, ended. It is NULL if it has had none.
    Column("build_start_time", Time),
    Column("artifact", Text),  # The orchestrator's name for what the build made.
    # How it ended.
    Column("end_time", Time),
    Column("url", Text),
    Column("failure_kind", Text),
    Column("failure_message", Text),
    Column("release_lost", Boolean),  # True if it failed because the orchestrator no longer has its artifact.
    Column("release_step_cut_off", Boolean),  # True if it failed because its release step began and did not end.
    Column("replaced_by", Key),
    Column("previous_deployment_id", Key),  # A rollback from this release goes to that one.
    Column("stop_fence", BigInteger),  # It is set while a Stop call is owed to the orchestrator.
    # It is NULL while the log exists. Afterwards, it is when retention last looked at this row.
    Column("log_expire_time", Time),
    UniqueConstraint("project_id", "number", name="deployments_in_order"),
    CheckConstraint(
        "operation IN ('PUBLISH', 'ROLLBACK', 'RENAME', 'DELETE', 'SUSPEND', 'RESUME', 'PREVIEW', 'PROMOTE',"
        " 'REMOVE_PREVIEW', 'ADD_DOMAIN', 'REMOVE_DOMAIN', 'IMPORT_DATA')",
        name="known_operation",
    ),
    CheckConstraint(
        "CASE WHEN end_time IS NULL THEN state IN ('QUEUED', 'BUILDING', 'RELEASING')"
        " ELSE state IN ('SUCCEEDED', 'FAILED', 'CANCELLED') END",
        name="ended_means_terminal",
    ),
    CheckConstraint("(state = 'FAILED') = (failure_kind IS NOT NULL)", name="a_failure_has_a_kind"),
    CheckConstraint(
        "(url IS NOT NULL) = (state = 'SUCCEEDED'"
        " AND (operation IN ('PUBLISH', 'PREVIEW', 'ROLLBACK', 'RENAME') OR restored_deployment_id IS NOT NULL))",
        name="a_success_has_a_url",
    ),
    # The claim statement clears `forced` when a suspend displaces a deployment. A replica of the first version does
    # not know the column and leaves it set, so this constraint stops that replica from displacing a forced deployment.
    CheckConstraint(
        "forced IS NOT TRUE OR (state <> 'CANCELLED' AND replaced_by IS NULL)", name="forced_is_not_displaced"
    ),
    Index("one_at_a_time", "project_id", unique=True, postgresql_where=text("state IN ('BUILDING', 'RELEASING')")),
    Index(
        "builds_by_tenant", "tenant", postgresql_where=text("tenant IS NOT NULL AND state IN ('QUEUED', 'BUILDING')")
    ),
    Index("deployments_by_source", "source_digest"),
    Index("deployments_to_stop", "id", postgresql_where=text("stop_fence IS NOT NULL")),
    Index("logs_by_age", "end_time", postgresql_where=text("end_time IS NOT NULL AND log_expire_time IS NULL")),
    Index("history_by_age", "log_expire_time", postgresql_where=text("log_expire_time IS NOT NULL")),
)

# One row for each write. Its events are its lines and then, if `state` is set, that change of state.
# The last of them has the sequence number `last_sequence`.
events = Table(
    "events",
    metadata,
    Column("deployment_id", Key, ForeignKey(deployments.c.id), primary_key=True),
    Column("last_sequence", BigInteger, primary_key=True),
    _required("time", Time, default="now()"),
    Column("lines", LargeBinary),  # A JSON array in UTF-8. `text` and `jsonb` cannot hold the character NUL.
    Column("state", Text),
    _required("project_id", Key),
    Column("app_sequence", BigInteger),
    CheckConstraint("lines IS NOT NULL OR state IS NOT NULL", name="a_row_has_an_event"),
    CheckConstraint("(state IS NULL) = (app_sequence IS NULL)", name="a_state_change_is_an_app_event"),
    Index("app_events", "project_id", "app_sequence", unique=True, postgresql_where=text("app_sequence IS NOT NULL")),
)

# The deployment that each request id was given, so that a repeat of the request gets the same one.
requests = Table(
    "requests",
    metadata,
    Column("project_id", Key, primary_key=True),
    Column("request_id", Key, primary_key=True),
    _required("fingerprint", LargeBinary),
    _required("deployment_id", Key),
    _required("joined", Boolean, default="false"),
    _required("create_time", Time, default="now()"),
    Index("requests_by_age", "create_time"),
)

# The archives in the source store.
sources = Table(
    "sources",
    metadata,
    Column("digest", Key, primary_key=True),
    _required("use_time", Time, default="now()"),
    # It is set while retention is removing the archive, and also, to a past time, until a first upload has finished.
    Column("delete_time", Time),
    Column("tree_digest", Text),  # A hash of what it unpacks to. It is NULL if the archive has not been read.
    Column("size", BigInteger),  # In bytes. It is NULL if the first version stored the archive.
    Column("account", Key),  # The account that it counts against: see `limits`.
    Column("project_id", Key),  # The project whose credential uploaded it, or else the first to publish it.
    Index("sources_by_age", "use_time"),
    Index("sources_by_account", "account", "project_id", postgresql_where=text("account IS NOT NULL")),
)

# State changes that the webhook receiver has yet to acknowledge.
deliveries = Table(
    "deliveries",
    metadata,
    Column("deployment_id", Key, ForeignKey(deployments.c.id), primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    _required("app_sequence", BigInteger),
    _required("state", Text),
    _required("time", Time, default="now()"),
    _required("attempts", Integer, default="0"),
    _required("due_time", Time, default="now()"),
    Index("deliveries_by_due_time", "due_time"),
)

# The tables below serve tenants, keys and the audit log. They play no part in deciding who wins a claim, though a
# limit can refuse the winner.

# The limits that an operator has set. The triggers of migration 0007 enforce them on each *account*, which is a
# tenant's name or, for an app that has no tenant, "~" and its project id.
limits = Table(
    "limits",
    metadata,
    Column("tenant", Key, primary_key=True),  # It is empty for the default.
    Column("name", Key, primary_key=True),  # The name of a field of the message `Limits`.
    _required("maximum", BigInteger),  # 0 means no limit.
    Index("limits_by_name", "name"),
)

# The publishes of the last hour, of each account that has a limit on them.
recent_publishes = Table(
    "recent_publishes",
    metadata,
    Column("account", Key, primary_key=True),
    Column("number", BigInteger, primary_key=True),  # An account's rows are numbered, so that none has to be counted.
    _required("time", Time, default="now()"),
    Index("recent_publishes_by_age", "time"),
)

# An upper bound on the apps of each tenant that has a limit on them. It rises with each new app, and does not fall with
# a delete. The apps themselves are counted only when it passes the limit.
app_counts = Table("app_counts", metadata, Column("tenant", Key, primary_key=True), _required("at_most", BigInteger))

# The uploads in progress, while any account has a limit on them. A replica renews its rows until the uploads end.
upload_slots = Table(
    "upload_slots",
    metadata,
    Column("id", Key, primary_key=True),
    _required("account", Key),
    _required("expire_time", Time),
    Index("upload_slots_by_account", "account"),
)

# The builds of each day. Every app has rows of its own, so that no app's write waits for another's.
usage = Table(
    "usage",
    metadata,
    Column("account", Key, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("project_id", Key, primary_key=True),
    _required("builds", BigInteger),
    _required("build_seconds", Double),
)

# One row for each key, including the revoked and expired ones. Only a hash of the secret is stored.
keys = Table(
    "keys",
    metadata,
    Column("id", Key, primary_key=True),
    _required("secret_hash", LargeBinary),
    Column("project_id", Key),
    Column("tenant", Key),
    _required("scope", Text),
    _required("name", Text),
    _required("token_generation", BigInteger),  # Its project's `token_generation` when the key was made.
    _required("create_time", Time, default="now()"),
    Column("expire_time", Time),
    Column("revoke_time", Time),
    Column("last_use_time", Time),
    UniqueConstraint("secret_hash", name="a_secret_has_one_key"),
    CheckConstraint("num_nonnulls(project_id, tenant) = (scope <> 'read')::int", name="a_key_has_one_reach"),
    Index("keys_by_project", "project_id", "id"),
    Index("keys_by_tenant", "tenant", "id"),
)

# The recent changes that take access away. Every replica reads the new rows each second: see api/credential_cache.py.
# A row is one of three kinds:
# - A key was revoked: `key_id` is set.
# - A project was purged: `project_id` and its new `token_generation` are set.
# - A project has left a tenant: `project_id` and that `tenant` are set.
revocations = Table(
    "revocations",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("time", Time, default="now()"),
    Column("key_id", Key),
    Column("project_id", Key),
    Column("token_generation", BigInteger),
    Column("tenant", Key),
    Index("revocations_by_age", "time"),
)

# One row for each change. The statement that makes the change also adds the row.
audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("time", Time, default="now()"),
    _required("action", Text),
    _required("credential", Text),  # "service", a key's id, or "token-" and a project token's id.
    Column("project_id", Key),
    Column("tenant", Key),
    _required("details", JSONB),
    Index("audit_by_project", "project_id", "id"),
    Index("audit_by_tenant", "tenant", "id", postgresql_where=text("tenant IS NOT NULL")),
    Index("audit_by_age", "time"),
)
