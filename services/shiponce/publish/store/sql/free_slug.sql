-- free_slug: takes a slug away from the project that had it in the restored backup. Reconcile runs it when the
-- orchestrator serves another project under that slug.

WITH lock_timeout AS (
    SELECT set_config('lock_timeout', '100ms', true)
),

holder AS (
    SELECT apps.project_id
    FROM lock_timeout, shiponce.slugs JOIN shiponce.apps USING (project_id)
    WHERE slugs.slug = :slug::text AND apps.project_id <> :project_id::text AND apps.running_deployment_id IS NULL
    FOR NO KEY UPDATE OF apps
),

-- A holder that is live gets its right slug when it is reconciled itself. Any other must have been deleted since.
deleted AS (
    UPDATE shiponce.apps SET slug = NULL, url = NULL
    FROM holder WHERE apps.project_id = holder.project_id AND apps.live_deployment_id IS NULL
)

DELETE FROM shiponce.slugs USING holder WHERE slugs.project_id = holder.project_id AND slugs.slug = :slug::text
