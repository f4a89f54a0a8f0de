-- heartbeat: renews the claims that a replica is working on, so that they do not expire.
--
-- Each parameter is an array with one element per claim. A claim whose fence has moved on is left alone.
-- It returns one row for each claim that was renewed.

WITH claim AS (
    SELECT
        unnest(:n::int[]) AS n,  -- The claim's position in the batch.
        unnest(:project_id::text[]) AS project_id,
        unnest(:deployment_id::text[]) AS deployment_id,
        unnest(:fence::bigint[]) AS fence
),

still_held AS (
    SELECT claim.n, apps.project_id
    FROM claim
    JOIN shiponce.apps ON apps.project_id = claim.project_id
    -- With `=` in place of IS NOT DISTINCT FROM, the planner may search all running claims instead of using the key.
    WHERE apps.running_deployment_id IS NOT DISTINCT FROM claim.deployment_id AND apps.fence = claim.fence
    -- A locked app is skipped, so that it delays no other. The replica tries it again.
    FOR NO KEY UPDATE OF apps SKIP LOCKED
)

UPDATE shiponce.apps
SET heartbeat_time = now()
FROM still_held
WHERE apps.project_id = still_held.project_id
RETURNING still_held.n
