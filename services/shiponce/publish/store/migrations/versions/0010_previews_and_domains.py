"""Adds previews, promotes, custom domains and imports of data.

Triggers keep the table `routes`. That keeps the claim and the fenced write short, and frees an app's routes even if a
replica of the first release deletes it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

KEY = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)

CONSTRAINTS = """
    ALTER TABLE deployments
    DROP CONSTRAINT known_operation,
    DROP CONSTRAINT a_success_has_a_url,
    ADD CONSTRAINT known_operation CHECK (
        operation IN (
            'PUBLISH', 'ROLLBACK', 'RENAME', 'DELETE', 'SUSPEND', 'RESUME', 'PREVIEW', 'PROMOTE',
            'REMOVE_PREVIEW', 'ADD_DOMAIN', 'REMOVE_DOMAIN', 'IMPORT_DATA'
        )
    ),
    ADD CONSTRAINT a_success_has_a_url CHECK (
        (url IS NOT NULL) = (
            state = 'SUCCEEDED'
            AND (operation IN ('PUBLISH', 'PREVIEW', 'ROLLBACK', 'RENAME') OR restored_deployment_id IS NOT NULL)
        )
    )
"""

# A domain is reserved when its deployment is admitted. If another project has it, the key fails the claim statement.
RESERVE_DOMAIN = """
    CREATE FUNCTION reserve_domain() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    BEGIN
        INSERT INTO routes (name, project_id, is_preview, deployment_id, number)
        SELECT NEW.route, NEW.project_id, false, NEW.id, NEW.number
        WHERE NOT EXISTS (SELECT FROM routes WHERE name = NEW.route AND project_id = NEW.project_id);
        RETURN NULL;
    END $$
"""
RESERVE_DOMAIN_TRIGGER = """
    CREATE TRIGGER reserve_domain AFTER INSERT ON deployments FOR EACH ROW
    WHEN (NEW.operation = 'ADD_DOMAIN') EXECUTE FUNCTION reserve_domain()
"""

# deploy/route_changes.py tells the orchestrator which routes stay, by the same rules.
UPDATE_ROUTES = """
    CREATE FUNCTION update_routes() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    BEGIN
        IF NEW.state <> 'SUCCEEDED' THEN
            -- A domain that could not be added is free again.
            DELETE FROM routes WHERE name = NEW.route AND deployment_id = NEW.id;
            RETURN NULL;
        END IF;
        CASE NEW.operation
        WHEN 'PREVIEW' THEN
            INSERT INTO routes (name, project_id, is_preview, deployment_id, number)
            VALUES (NEW.route, NEW.project_id, true, NEW.id, NEW.number);
            DELETE FROM routes WHERE name = ANY (ARRAY(
                SELECT name FROM routes WHERE project_id = NEW.project_id AND is_preview
                ORDER BY number DESC OFFSET NEW.max_previews
            ));
        WHEN 'ADD_DOMAIN' THEN
            DELETE FROM unverified_domains WHERE project_id = NEW.project_id AND host = NEW.route;
        WHEN 'REMOVE_PREVIEW', 'REMOVE_DOMAIN' THEN
            DELETE FROM routes WHERE name = NEW.route AND project_id = NEW.project_id;
        WHEN 'SUSPEND' THEN
            DELETE FROM routes WHERE project_id = NEW.project_id AND is_preview;
        WHEN 'DELETE' THEN
            DELETE FROM routes WHERE project_id = NEW.project_id;
            DELETE FROM unverified_domains WHERE project_id = NEW.project_id;
        END CASE;
        RETURN NULL;
    END $$
"""
UPDATE_ROUTES_TRIGGER = """
    CREATE TRIGGER update_routes AFTER UPDATE OF state ON deployments FOR EACH ROW
    WHEN (
        OLD.end_time IS NULL AND NEW.end_time IS NOT NULL
        AND (NEW.route IS NOT NULL OR NEW.operation IN ('SUSPEND', 'DELETE'))
    )
    EXECUTE FUNCTION update_routes()
"""
# Reconcile records a delete as a deployment that has ended already.
RECORDED_DELETE_TRIGGER = """
    CREATE TRIGGER drop_routes AFTER INSERT ON deployments FOR EACH ROW
    WHEN (NEW.operation = 'DELETE' AND NEW.end_time IS NOT NULL) EXECUTE FUNCTION update_routes()
"""

# A replica of the first release takes a preview for a release that can be rolled back to.
CHECK_ROLLBACK = """
    CREATE FUNCTION check_rollback_target() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    BEGIN
        IF EXISTS (SELECT FROM deployments WHERE id = NEW.restored_deployment_id AND operation = 'PREVIEW') THEN
            RAISE check_violation USING MESSAGE = 'A preview can be promoted, but not rolled back to';
        END IF;
        RETURN NULL;
    END $$
"""
CHECK_ROLLBACK_TRIGGER = """
    CREATE TRIGGER check_rollback_target AFTER INSERT ON deployments FOR EACH ROW
    WHEN (NEW.operation = 'ROLLBACK') EXECUTE FUNCTION check_rollback_target()
"""

# This is the function of migration 0008. A freeze also refuses previews and promotes, and a suspension allows the
# removal of a domain.
CHECK_RESTRICTIONS = """
    CREATE OR REPLACE FUNCTION check_restrictions() RETURNS trigger
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        -- The operation of the deployment that this statement has admitted, if it has admitted one.
        admitted text := (
            SELECT operation FROM deployments
            WHERE id IN (NEW.running_deployment_id, NEW.waiting_deployment_id)
                AND id IS DISTINCT FROM OLD.running_deployment_id AND id IS DISTINCT FROM OLD.waiting_deployment_id
        );
        -- A delete clears the variables together with the slug, and rekey only encrypts them again.
        changes_variables boolean := NEW.variables IS DISTINCT FROM OLD.variables AND NEW.slug IS NOT NULL
            AND current_setting('shiponce_statement.is_maintenance', true) IS DISTINCT FROM 'on';
    BEGIN
        IF NEW.suspend_time IS NOT NULL AND (
            admitted NOT IN ('SUSPEND', 'DELETE', 'REMOVE_DOMAIN') OR changes_variables
        ) THEN
            RAISE check_violation USING
                MESSAGE = 'The app is suspended', CONSTRAINT = 'app_suspended', DETAIL = NEW.suspend_reason;
        END IF;
        IF NEW.freeze_time IS NOT NULL AND admitted IN ('PUBLISH', 'PREVIEW', 'PROMOTE') THEN
            RAISE check_violation USING
                MESSAGE = 'The app is frozen', CONSTRAINT = 'app_frozen', DETAIL = NEW.freeze_reason;
        END IF;
        RETURN NULL;
    END $$
"""

# This is the function of migration 0007. A preview now counts as a publish.
LIMIT_PUBLISHES = """
    CREATE OR REPLACE FUNCTION limit_publishes() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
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
            WHERE operation IN ('PUBLISH', 'PREVIEW') AND end_time IS NULL GROUP BY 1 ORDER BY 1
        LOOP
            maximum := lock_limit(added.account, 'builds_at_once');
            IF maximum IS NOT NULL AND maximum < (
                -- A publish that waits behind its own app's build never runs beside it, so each app counts once.
                SELECT count(DISTINCT project_id) FROM deployments
                WHERE tenant = added.account AND state IN ('QUEUED', 'BUILDING') AND operation IN ('PUBLISH', 'PREVIEW')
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


def upgrade() -> None:
    op.add_column("deployments", sa.Column("route", KEY))
    op.add_column("deployments", sa.Column("max_previews", sa.Integer()))
    op.add_column("deployments", sa.Column("release_step_cut_off", sa.Boolean()))
    op.create_table(
        "routes",
        sa.Column("name", KEY, primary_key=True),
        sa.Column("project_id", KEY, sa.ForeignKey("apps.project_id"), nullable=False),
        sa.Column("is_preview", sa.Boolean(), nullable=False),
        sa.Column("deployment_id", KEY, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("create_time", TIME, nullable=False, server_default=sa.text("now()")),
        sa.Column("removal_time", TIME),
        sa.Index("routes_by_project", "project_id"),
        sa.Index("previews_by_age", "create_time", postgresql_where=sa.text("is_preview")),
    )
    op.create_table(
        "unverified_domains",
        sa.Column("project_id", KEY, sa.ForeignKey("apps.project_id"), primary_key=True),
        sa.Column("host", KEY, primary_key=True),
        sa.Column("proof", sa.Text(), nullable=False),
    )
    for statement in (
        *(CONSTRAINTS, RESERVE_DOMAIN, RESERVE_DOMAIN_TRIGGER),
        *(UPDATE_ROUTES, UPDATE_ROUTES_TRIGGER, RECORDED_DELETE_TRIGGER, CHECK_ROLLBACK, CHECK_ROLLBACK_TRIGGER),
        *(CHECK_RESTRICTIONS, LIMIT_PUBLISHES),
    ):
        op.execute(statement)
