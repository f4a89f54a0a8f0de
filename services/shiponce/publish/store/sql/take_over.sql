-- take_over: makes this replica the owner of the claims that nobody is working on, so that it can resume them.

WITH unattended AS (
    SELECT project_id, CASE WHEN owner IS NULL THEN 'handed_over' ELSE 'expired' END AS reason
    FROM shiponce.apps
    WHERE running_deployment_id IS NOT NULL AND (owner IS NULL OR heartbeat_time < now() - :claim_ttl::interval)
    FOR NO KEY UPDATE SKIP LOCKED
),

taken AS (
    UPDATE shiponce.apps
    SET owner = :replica::text, fence = apps.fence + 1, heartbeat_time = now()
    FROM unattended
    WHERE apps.project_id = unattended.project_id
    RETURNING unattended.reason
)

-- Only counts are returned. A long reply to a frozen replica would hold up the commit, and so keep the apps locked.
SELECT reason, count(*) FROM taken GROUP BY reason
