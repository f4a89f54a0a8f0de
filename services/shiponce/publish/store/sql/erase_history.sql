-- erase_history: deletes at most `limit` of the app's ended deployments, with everything that refers to them.
--
-- It returns a row for each. The purge itself has not ended, so its own record stays.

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

ended AS (
    SELECT id FROM shiponce.deployments
    WHERE project_id = (SELECT project_id FROM fenced) AND end_time IS NOT NULL
    LIMIT :limit::bigint
),

erased_events AS (
    DELETE FROM shiponce.events USING ended WHERE events.deployment_id = ended.id
),

erased_webhooks AS (
    DELETE FROM shiponce.deliveries USING ended WHERE deliveries.deployment_id = ended.id
),

erased_requests AS (
    DELETE FROM shiponce.requests
    WHERE project_id = :project_id::text AND deployment_id = ANY (ARRAY(SELECT id FROM ended))
)

DELETE FROM shiponce.deployments USING ended WHERE deployments.id = ended.id RETURNING deployments.id
