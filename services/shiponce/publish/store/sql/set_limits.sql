-- set_limits: sets the limits in the JSON object `maximums`, and removes those named in `unset`.

WITH lock_timeout AS (
    SELECT set_config('lock_timeout', '100ms', true)
),

changed AS (
    INSERT INTO shiponce.limits (tenant, name, maximum)
    SELECT :tenant::text, key, value::bigint FROM jsonb_each_text(:maximums::jsonb), lock_timeout
    ON CONFLICT (tenant, name) DO UPDATE SET maximum = excluded.maximum WHERE limits.maximum <> excluded.maximum
    RETURNING name
),

removed AS (
    DELETE FROM shiponce.limits USING lock_timeout
    WHERE tenant = :tenant::text AND name = ANY (:unset::text[])
    RETURNING name
)

INSERT INTO shiponce.audit (action, credential, tenant, details)
SELECT 'set_limits', :credential::text, nullif(:tenant::text, ''), :details::jsonb
WHERE EXISTS (SELECT FROM changed) OR EXISTS (SELECT FROM removed)
