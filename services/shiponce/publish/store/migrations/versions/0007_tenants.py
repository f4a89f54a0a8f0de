"""Adds tenants, and the triggers that count their usage and enforce their limits.

A limit spans many apps, so no app's claim can protect it. Each trigger runs after its statement has made the change.
It locks the account, counts, and fails the statement if the count is over the limit. Where no limit is set, it takes
no lock. An account is a tenant's name or, for an app that has no tenant, "~" and its project id.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

KEY = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)

# Returns the account's limit, or NULL if it has none. The lock lasts until the commit, so whoever takes it next
# counts this statement's rows too.
LOCK_LIMIT = """
    CREATE FUNCTION lock_limit(account text, limit_name text) RETURNS bigint
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        -- The default has the empty name, so a tenant's own limit comes first in this order.
        found_maximum bigint := (
            SELECT nullif(maximum, 0) FROM limits WHERE tenant IN (account, '') AND name = limit_name
            ORDER BY tenant DESC LIMIT 1
        );
    BEGIN
        IF found_maximum IS NOT NULL THEN
            PERFORM pg_advisory_xact_lock(hashtext(current_schema || limit_name), hashtext(account));
        END IF;
        RETURN found_maximum;
    END $$
"""

# store/refusals.py turns this error into the Refusal that the caller gets.
REFUSE = """
    CREATE FUNCTION refuse_over_limit(account text, limit_name text, maximum bigint, wait interval DEFAULT NULL)
    RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        RAISE check_violation USING
            MESSAGE = 'A tenant has reached a limit', CONSTRAINT = 'tenant_limit',
            DETAIL = json_build_object(
                'account', account, 'limit', limit_name, 'maximum', maximum, 'seconds', extract(epoch FROM wait)
            );
    END $$
"""

LIMIT_PUBLISHES = """
    CREATE FUNCTION limit_publishes() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        added record;
        maximum bigint;
        newest bigint;
        free_time timestamptz;
    BEGIN
        IF NOT EXISTS (SELECT FROM limits) THEN
            RETURN NULL;
        END IF;
        -- Accounts are locked in order, so that two batches do not wait for each other.
        FOR added IN
            SELECT coalesce(tenant, '~' || project_id) AS account, count(*) AS publishes FROM inserted
            WHERE operation = 'PUBLISH' AND end_time IS NULL GROUP BY 1 ORDER BY 1
        LOOP
            maximum := lock_limit(added.account, 'builds_at_once');
            IF maximum IS NOT NULL AND maximum < (
                -- A publish that waits behind its own app's build never runs beside it, so each app counts once.
                SELECT count(DISTINCT project_id) FROM deployments
                WHERE tenant = added.account AND state IN ('QUEUED', 'BUILDING') AND operation = 'PUBLISH'
            ) THEN
                PERFORM refuse_over_limit(added.account, 'builds_at_once', maximum);
            END IF;

            maximum := lock_limit(added.account, 'publishes_per_hour');
            CONTINUE WHEN maximum IS NULL;
            newest := coalesce((SELECT max(number) FROM recent_publishes WHERE account = added.account), 0);
            INSERT INTO recent_publishes (account, number)
            SELECT added.account, newest + generate_series(1, added.publishes);
            -- The account is over its limit if the publish that came `maximum` before its newest is within the hour.
            SELECT time + interval '1 hour' INTO free_time FROM recent_publishes
            WHERE account = added.account AND number = newest + added.publishes - maximum;
            IF free_time > now() THEN
                PERFORM refuse_over_limit(added.account, 'publishes_per_hour', maximum, free_time - now());
            END IF;
        END LOOP;
        RETURN NULL;
    END $$
"""
LIMIT_PUBLISHES_TRIGGER = """
    CREATE TRIGGER limit_publishes AFTER INSERT ON deployments REFERENCING NEW TABLE AS inserted
    FOR EACH STATEMENT EXECUTE FUNCTION limit_publishes()
"""

# A replica of the first release gives a deployment neither a credential nor a tenant.
FILL_IN_TENANT = """
    CREATE FUNCTION fill_in_tenant() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    BEGIN
        NEW.tenant := (SELECT tenant FROM apps WHERE project_id = NEW.project_id);
        RETURN NEW;
    END $$
"""
FILL_IN_TENANT_TRIGGER = """
    CREATE TRIGGER fill_in_tenant BEFORE INSERT ON deployments FOR EACH ROW
    WHEN (NEW.credential IS NULL) EXECUTE FUNCTION fill_in_tenant()
"""

LIMIT_APPS = """
    CREATE FUNCTION limit_apps() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        maximum bigint := lock_limit(NEW.tenant, 'apps');
        app_count bigint;
    BEGIN
        IF maximum IS NULL THEN
            DELETE FROM app_counts WHERE tenant = NEW.tenant;  -- It would be too low if a limit were set again.
            RETURN NULL;
        END IF;
        UPDATE app_counts SET at_most = at_most + 1 WHERE tenant = NEW.tenant RETURNING at_most INTO app_count;
        IF app_count <= maximum THEN
            RETURN NULL;
        END IF;

        SELECT count(*) INTO app_count FROM apps
        WHERE tenant = NEW.tenant AND (slug IS NOT NULL OR running_deployment_id IS NOT NULL);
        INSERT INTO app_counts VALUES (NEW.tenant, app_count) ON CONFLICT (tenant) DO UPDATE SET at_most = app_count;
        -- Reconcile sets `is_maintenance`, because it only records apps that are served already.
        IF app_count > maximum AND current_setting('shiponce_statement.is_maintenance', true) IS DISTINCT FROM 'on' THEN
            PERFORM refuse_over_limit(NEW.tenant, 'apps', maximum);
        END IF;
        RETURN NULL;
    END $$
"""
# It runs when a tenant's app comes to exist, and when an app that exists is given to another tenant.
LIMIT_APPS_TRIGGER = """
    CREATE TRIGGER limit_apps AFTER UPDATE OF slug, tenant ON apps FOR EACH ROW
    WHEN (
        NEW.tenant IS NOT NULL AND NEW.slug IS NOT NULL
        AND ((OLD.slug IS NULL AND OLD.running_deployment_id IS NULL) OR OLD.tenant IS DISTINCT FROM NEW.tenant)
    )
    EXECUTE FUNCTION limit_apps()
"""

LIMIT_UPLOADS = """
    CREATE FUNCTION limit_uploads() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        maximum bigint := lock_limit(NEW.account, 'uploads_at_once');
    BEGIN
        DELETE FROM upload_slots WHERE account = NEW.account AND expire_time < now();
        IF maximum < (SELECT count(*) FROM upload_slots WHERE account = NEW.account) THEN
            PERFORM refuse_over_limit(NEW.account, 'uploads_at_once', maximum);
        END IF;
        RETURN NULL;
    END $$
"""
LIMIT_UPLOADS_TRIGGER = """
    CREATE TRIGGER limit_uploads AFTER INSERT ON upload_slots FOR EACH ROW EXECUTE FUNCTION limit_uploads()
"""

LIMIT_BYTES = """
    CREATE FUNCTION limit_stored_bytes() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        maximum bigint := lock_limit(NEW.account, 'stored_bytes');
    BEGIN
        IF maximum IS NULL THEN
            RETURN NULL;
        END IF;
        IF maximum < (SELECT sum(size) FROM sources WHERE account = NEW.account) THEN
            PERFORM refuse_over_limit(NEW.account, 'stored_bytes', maximum);
        END IF;
        RETURN NULL;
    END $$
"""
LIMIT_BYTES_INSERT_TRIGGER = """
    CREATE TRIGGER limit_uploaded_bytes AFTER INSERT ON sources FOR EACH ROW
    WHEN (NEW.account IS NOT NULL) EXECUTE FUNCTION limit_stored_bytes()
"""
LIMIT_BYTES_UPDATE_TRIGGER = """
    CREATE TRIGGER limit_published_bytes AFTER UPDATE OF account ON sources FOR EACH ROW
    WHEN (OLD.account IS NULL AND NEW.account IS NOT NULL) EXECUTE FUNCTION limit_stored_bytes()
"""

# This is a trigger because a build can end in either of two statements, and on a replica of the first release.
COUNT_BUILD = """
    CREATE FUNCTION count_build() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    BEGIN
        -- A build that ends while it waits for a slot never began, so it is not counted. But a quick build can get its
        -- slot and end within one write, so one that succeeded or failed by its own fault is counted.
        IF OLD.waiting_for_slot AND NEW.state <> 'RELEASING' AND NEW.failure_kind IS DISTINCT FROM 'BUILD' THEN
            RETURN NULL;
        END IF;
        -- A build is not counted either if the platform failed it before the orchestrator had sent any of its output.
        IF NEW.failure_kind = 'PLATFORM' AND coalesce(OLD.cursor, '') = '' THEN
            RETURN NULL;
        END IF;
        INSERT INTO usage (account, day, project_id, builds, build_seconds)
        VALUES (
            coalesce(NEW.tenant, '~' || NEW.project_id), now() AT TIME ZONE 'UTC', NEW.project_id, 1,
            greatest(extract(epoch FROM now() - coalesce(NEW.build_start_time, NEW.create_time)), 0)
        )
        ON CONFLICT (account, day, project_id) DO UPDATE
        SET builds = usage.builds + 1, build_seconds = usage.build_seconds + excluded.build_seconds;
        RETURN NULL;
    END $$
"""
COUNT_BUILD_TRIGGER = """
    CREATE TRIGGER count_build AFTER UPDATE OF state ON deployments FOR EACH ROW
    WHEN (OLD.state = 'BUILDING' AND NEW.state <> 'BUILDING') EXECUTE FUNCTION count_build()
"""


def upgrade() -> None:
    _add_columns()
    _add_tables()
    for statement in (
        *(LOCK_LIMIT, REFUSE, FILL_IN_TENANT, FILL_IN_TENANT_TRIGGER),
        *(LIMIT_PUBLISHES, LIMIT_PUBLISHES_TRIGGER, LIMIT_APPS, LIMIT_APPS_TRIGGER),
        *(LIMIT_UPLOADS, LIMIT_UPLOADS_TRIGGER, LIMIT_BYTES, LIMIT_BYTES_INSERT_TRIGGER, LIMIT_BYTES_UPDATE_TRIGGER),
        *(COUNT_BUILD, COUNT_BUILD_TRIGGER),
    ):
        op.execute(statement)


def _add_columns() -> None:
    op.add_column("apps", sa.Column("tenant", KEY))
    op.create_index("apps_by_tenant", "apps", ["tenant", "project_id"], postgresql_where=sa.text("tenant IS NOT NULL"))

    op.add_column("deployments", sa.Column("tenant", KEY))
    op.add_column("deployments", sa.Column("waiting_for_slot", sa.Boolean()))
    op.add_column("deployments", sa.Column("build_start_time", TIME))
    is_building = sa.text("tenant IS NOT NULL AND state IN ('QUEUED', 'BUILDING')")
    op.create_index("builds_by_tenant", "deployments", ["tenant"], postgresql_where=is_building)

    op.add_column("sources", sa.Column("size", sa.BigInteger()))
    op.add_column("sources", sa.Column("account", KEY))
    op.add_column("sources", sa.Column("project_id", KEY))
    has_account = sa.text("account IS NOT NULL")
    op.create_index("sources_by_account", "sources", ["account", "project_id"], postgresql_where=has_account)


def _add_tables() -> None:
    op.create_table(
        "limits",
        sa.Column("tenant", KEY, primary_key=True),
        sa.Column("name", KEY, primary_key=True),
        sa.Column("maximum", sa.BigInteger(), nullable=False),
        sa.Index("limits_by_name", "name"),
    )
    op.create_table(
        "recent_publishes",
        sa.Column("account", KEY, primary_key=True),
        sa.Column("number", sa.BigInteger(), primary_key=True),
        sa.Column("time", TIME, nullable=False, server_default=sa.text("now()")),
        sa.Index("recent_publishes_by_age", "time"),
    )
    op.create_table(
        "app_counts", sa.Column("tenant", KEY, primary_key=True), sa.Column("at_most", sa.BigInteger(), nullable=False)
    )
    op.create_table(
        "upload_slots",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("account", KEY, nullable=False),
        sa.Column("expire_time", TIME, nullable=False),
        sa.Index("upload_slots_by_account", "account"),
    )
    op.create_table(
        "usage",
        sa.Column("account", KEY, primary_key=True),
        sa.Column("day", sa.Date(), primary_key=True),
        sa.Column("project_id", KEY, primary_key=True),
        sa.Column("builds", sa.BigInteger(), nullable=False),
        sa.Column("build_seconds", sa.Double(), nullable=False),
    )
