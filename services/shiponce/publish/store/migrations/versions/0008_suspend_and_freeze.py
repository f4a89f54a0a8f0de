"""Adds suspension, freezing, purges and forced deployments.

The database enforces each, so that they hold against a caller who races the operator, and on a replica of the first
release, which knows none of them.
"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

TIME = sa.DateTime(timezone=True)

# This is the function of migration 0005, with `purge` and `forced` added to its first condition.
CHECK_OWNER = """
    CREATE OR REPLACE FUNCTION check_owner_knows_operation() RETURNS trigger
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        running record;
    BEGIN
        SELECT operation, no_cache OR purge OR forced AS has_option INTO running
        FROM deployments WHERE id = NEW.running_deployment_id;
        -- Every replica can run these, including those of the first version, which have no row in `replicas`.
        IF running.operation IN ('PUBLISH', 'ROLLBACK', 'RENAME', 'DELETE') AND running.has_option IS NOT TRUE THEN
            RETURN NULL;
        END IF;
        IF NOT EXISTS (SELECT FROM replicas WHERE name = NEW.owner AND running.operation = ANY (operations)) THEN
            -- The claim is left for another replica. The fence rises again, so this one cannot read or write under it.
            UPDATE apps SET owner = NULL, fence = fence + 1 WHERE project_id = NEW.project_id;
        END IF;
        RETURN NULL;
    END $$
"""

# store/refusals.py turns these errors into the Refusals that the caller gets.
CHECK_RESTRICTIONS = """
    CREATE FUNCTION check_restrictions() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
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
        IF NEW.suspend_time IS NOT NULL AND (admitted NOT IN ('SUSPEND', 'DELETE') OR changes_variables) THEN
            RAISE check_violation USING
                MESSAGE = 'The app is suspended', CONSTRAINT = 'app_suspended', DETAIL = NEW.suspend_reason;
        END IF;
        IF NEW.freeze_time IS NOT NULL AND admitted = 'PUBLISH' THEN
            RAISE check_violation USING
                MESSAGE = 'The app is frozen', CONSTRAINT = 'app_frozen', DETAIL = NEW.freeze_reason;
        END IF;
        RETURN NULL;
    END $$
"""
CHECK_RESTRICTIONS_TRIGGER = """
    CREATE TRIGGER check_restrictions AFTER UPDATE OF last_sequence, variables ON apps FOR EACH ROW
    WHEN (NEW.suspend_time IS NOT NULL OR NEW.freeze_time IS NOT NULL) EXECUTE FUNCTION check_restrictions()
"""

# A deleted app cannot be resumed, so its suspension ends with it, whichever version's replica deletes it.
END_SUSPENSION = """
    CREATE FUNCTION end_suspension() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        NEW.suspend_time := NULL;
        NEW.suspend_reason := NULL;
        NEW.offline := NULL;
        RETURN NEW;
    END $$
"""
END_SUSPENSION_TRIGGER = """
    CREATE TRIGGER end_suspension BEFORE UPDATE OF slug ON apps FOR EACH ROW
    WHEN ((NEW.suspend_time IS NOT NULL OR NEW.offline) AND NEW.slug IS NULL AND NEW.running_deployment_id IS NULL)
    EXECUTE FUNCTION end_suspension()
"""

CONSTRAINTS = """
    ALTER TABLE deployments
    DROP CONSTRAINT known_operation,
    DROP CONSTRAINT a_success_has_a_url,
    ADD CONSTRAINT known_operation
        CHECK (operation IN ('PUBLISH', 'ROLLBACK', 'RENAME', 'DELETE', 'SUSPEND', 'RESUME')),
    ADD CONSTRAINT a_success_has_a_url CHECK (
        (url IS NOT NULL) = (
            state = 'SUCCEEDED' AND operation NOT IN ('DELETE', 'SUSPEND')
            AND (operation <> 'RESUME' OR restored_deployment_id IS NOT NULL)
        )
    ),
    ADD CONSTRAINT forced_is_not_displaced
        CHECK (forced IS NOT TRUE OR (state <> 'CANCELLED' AND replaced_by IS NULL))
"""


def upgrade() -> None:
    op.add_column("apps", sa.Column("suspend_time", TIME))
    op.add_column("apps", sa.Column("suspend_reason", sa.Text()))
    op.add_column("apps", sa.Column("offline", sa.Boolean()))
    op.add_column("apps", sa.Column("freeze_time", TIME))
    op.add_column("apps", sa.Column("freeze_reason", sa.Text()))
    is_restricted = sa.text("suspend_time IS NOT NULL OR freeze_time IS NOT NULL")
    op.create_index("restricted_apps", "apps", ["project_id"], postgresql_where=is_restricted)
    op.add_column("deployments", sa.Column("purge", sa.Boolean()))
    op.add_column("deployments", sa.Column("forced", sa.Boolean()))
    for statement in (
        *(CONSTRAINTS, CHECK_OWNER),
        *(CHECK_RESTRICTIONS, CHECK_RESTRICTIONS_TRIGGER, END_SUSPENSION, END_SUSPENSION_TRIGGER),
    ):
        op.execute(statement)
