-- erase_sources: marks for removal at most `limit` of the sources that only this project has, and returns them.
--
-- The caller removes each from the source store, and then deletes its row, as retention does.

WITH lock_timeout AS (
    SELECT set_config('lock_timeout', '100ms', true)
),

-- Nothing is erased unless the purge still holds the claim. The lock keeps it from losing that before the commit.
fenced AS (
    SELECT project_id FROM shiponce.apps, lock_timeout
    WHERE project_id = :project_id::text
        AND running_deployment_id IS NOT DISTINCT FROM :deployment_id::text AND fence = :fence::bigint
    FOR SHARE OF apps
),

its_sources AS (
    SELECT source_digest AS digest FROM shiponce.deployments JOIN fenced USING (project_id)
    UNION
    -- These were uploaded with one of the project's credentials, and may never have been published.
    SELECT digest FROM shiponce.sources, shiponce.apps
    WHERE apps.project_id = (SELECT project_id FROM fenced)
        AND sources.account = coalesce(apps.tenant, '~' || apps.project_id) AND sources.project_id = apps.project_id
),

unshared AS (
    SELECT digest FROM its_sources JOIN shiponce.sources USING (digest)
    WHERE NOT EXISTS (
        SELECT FROM shiponce.deployments WHERE source_digest = its_sources.digest AND project_id <> :project_id::text
        OFFSET 0  -- Without this, the planner may read the whole table.
    )
    LIMIT :limit::bigint
)

UPDATE shiponce.sources SET delete_time = now() FROM unshared WHERE sources.digest = unshared.digest
RETURNING sources.digest
