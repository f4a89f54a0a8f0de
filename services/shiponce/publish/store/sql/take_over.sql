-- take_over: makes this replica the owner of the claims that nobody is working on, so that it can resume them.
--
-- It ends no deployment. If the old owner was only slow, the new fence keeps it from writing anything more.

-- After a database outage every replica looks silent. So one that is cut off itself, or has only just reconnected,
-- gives the others time to renew their rows.
WITH cut_off AS (
    SELECT
    FROM shiponce.replicas
    WHERE name = :replica::text AND (
        renew_time < now() - :resume_after::interval / 2 OR reconnect_time > now() - :resume_after::interval / 2
    )
),

-- A replica of the first version has no row, so it never counts as silent. Its claims are resumed when they expire.
silent AS (
    SELECT name FROM shiponce.replicas WHERE resume_time < now() AND NOT EXISTS (SELECT FROM cut_off)
),

room AS (
    SELECT greatest(:max_claims::bigint - count(*), 0) AS claims
    FROM shiponce.apps
    WHERE running_deployment_id IS NOT NULL AND owner = :replica::text
),

unattended AS (
    SELECT
        project_id,
        CASE
            WHEN owner IS NULL THEN 'handed_over'
            WHEN heartbeat_time < now() - :claim_ttl::interval THEN 'expired'
            ELSE 'silent'
        END AS reason
    FROM shiponce.apps
    WHERE running_deployment_id IS NOT NULL
        AND owner IS DISTINCT FROM :replica::text
        AND (owner IS NULL OR heartbeat_time < now() - :claim_ttl::interval OR owner IN (SELECT name FROM silent))
        -- An operation from a later version is left for a replica of that version.
        AND (SELECT operation FROM shiponce.deployments WHERE id = apps.running_deployment_id)
            = ANY (:known_operations::text[])
    LIMIT (SELECT claims FROM room)
    -- A locked app is skipped, so that it delays no other. The next run of this statement tries it again.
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
