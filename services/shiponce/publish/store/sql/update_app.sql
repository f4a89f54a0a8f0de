-- update_app: assigns an app to a tenant, or corrects its URL. A parameter that is NULL leaves its column as it is.
--
-- It returns one row, which says whether the app is only registered. Only such an app can be given a URL. If `url` is
-- set for any other app, nothing changes, not even the tenant.

WITH lock_timeout AS (
    SELECT set_config('lock_timeout', '100ms', true)
),

old AS (
    SELECT project_id, tenant, url, url IS NOT NULL AND live_deployment_id IS NULL AS is_registered
    FROM shiponce.apps, lock_timeout
    WHERE project_id = :project_id::text
    FOR NO KEY UPDATE OF apps
),

wanted AS (
    SELECT project_id, nullif(coalesce(:new_tenant::text, tenant), '') AS tenant, coalesce(:url::text, url) AS url
    FROM old
    WHERE :url::text IS NULL OR is_registered
),

changed AS (
    UPDATE shiponce.apps
    SET tenant = wanted.tenant, url = wanted.url
    FROM wanted, old
    WHERE apps.project_id = :project_id::text AND (wanted.tenant, wanted.url) IS DISTINCT FROM (old.tenant, old.url)
    RETURNING apps.project_id, apps.tenant, old.tenant AS old_tenant
),

moved AS (
    SELECT * FROM changed WHERE tenant IS DISTINCT FROM old_tenant
),

-- The app's sources count against its new account. Its past builds stay with the old one, which may have been billed.
moved_sources AS (
    UPDATE shiponce.sources
    SET account = coalesce(moved.tenant, '~' || moved.project_id)
    FROM moved
    WHERE sources.account = coalesce(moved.old_tenant, '~' || moved.project_id)
        AND sources.project_id = moved.project_id
),

-- The old tenant's keys no longer reach the app.
revoked AS (
    INSERT INTO shiponce.revocations (project_id, tenant)
    SELECT project_id, old_tenant FROM moved WHERE old_tenant IS NOT NULL
),

audited AS (
    INSERT INTO shiponce.audit (action, credential, project_id, tenant, details)
    SELECT 'update', :credential::text, project_id, tenant, :details::jsonb FROM changed
)

SELECT is_registered FROM old
