-- hand_over: a replica that is shutting down gives up its claims, so that another can resume them at once.
--
-- A claim with no owner never expires, so no publish can abandon its build while it waits to be resumed.

WITH mine AS (
    SELECT project_id
    FROM shiponce.apps
    WHERE running_deployment_id IS NOT NULL AND owner = :replica::text
    -- A locked app is skipped, so that it delays no other. The replica tries it again for a short time.
    FOR NO KEY UPDATE SKIP LOCKED
)

UPDATE shiponce.apps SET owner = NULL FROM mine WHERE apps.project_id = mine.project_id
