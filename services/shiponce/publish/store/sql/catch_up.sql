-- catch_up: makes an idle app agree with the orchestrator, if it is still as the caller read it.
--
-- `operation` is PUBLISH to adopt the release that is served, DELETE to record that the app was removed, or NULL to
-- leave what is live as it is. The first two add a deployment that has succeeded, so that watchers and webhook
-- receivers learn of the change. It returns a row if it applied.

WITH settings AS (
    -- `is_maintenance` keeps the triggers for limits and suspensions from refusing what has already happened.
    SELECT set_config('lock_timeout', '100ms', true), set_config('shiponce_statement.is_maintenance', 'on', true)
),

changed AS (
    UPDATE shiponce.apps
    SET fence = greatest(fence, :fence::bigint) + 1,
        -- The number of lost events is unknown, so the sequence jumps to the Unix time in milliseconds. That is higher
        -- than any lost sequence, even if the jump of an earlier reconcile was lost too.
        last_sequence = greatest(last_sequence + 1, (extract(epoch FROM now()) * 1000)::bigint),
        lost_commits = NULL,
        slug = CASE :operation::text WHEN 'PUBLISH' THEN :slug::text WHEN 'DELETE' THEN NULL ELSE slug END,
        url = CASE WHEN :operation::text IS NULL THEN url ELSE :url::text END,
        live_deployment_id = CASE :operation::text
            WHEN 'PUBLISH' THEN :new_id::text WHEN 'DELETE' THEN NULL ELSE live_deployment_id
        END,
        variables = CASE WHEN :operation::text IS DISTINCT FROM 'DELETE' THEN variables END,
        variables_digest = CASE WHEN :operation::text IS DISTINCT FROM 'DELETE' THEN variables_digest END,
        offline = :suspended::boolean,
        -- Only a later release or a removal proves that a suspension has ended.
        suspend_time = CASE
            WHEN :suspended::boolean THEN coalesce(suspend_time, now()) WHEN :operation::text IS NULL THEN suspend_time
        END,
        suspend_reason = CASE
            WHEN :suspended::boolean THEN coalesce(suspend_reason, '') WHEN :operation::text IS NULL THEN suspend_reason
        END
    FROM settings
    WHERE project_id = :project_id::text
        AND fence = :seen_fence::bigint AND last_sequence = :seen_sequence::bigint AND running_deployment_id IS NULL
    RETURNING project_id, tenant, slug, last_sequence
),

-- The new deployment has no source and no artifact, so it cannot be restored later. The variables that its release was
-- given are lost, and serving it again with other variables could break it.
recorded AS (
    INSERT INTO shiponce.deployments (
        id, project_id, number, operation, slug, keeps_slug, restored_deployment_id, labels, inputs, requested_by,
        credential, tenant, state, end_time, url
    )
    SELECT
        :new_id::text, project_id, last_sequence, :operation::text, :slug::text, false, :served_id::text,
        :labels::jsonb, '', 'reconcile', :credential::text, tenant, 'SUCCEEDED', now(), :url::text
    FROM changed WHERE :operation::text IS NOT NULL
    RETURNING id, project_id, number, state
),

logged_events AS (
    INSERT INTO shiponce.events (project_id, deployment_id, last_sequence, state, app_sequence)
    SELECT project_id, id, 1, state, number FROM recorded
),

queued_webhooks AS (
    INSERT INTO shiponce.deliveries (deployment_id, sequence, state, app_sequence)
    SELECT id, 1, state, number FROM recorded WHERE :webhooks::boolean
),

reserved_slug AS (
    INSERT INTO shiponce.slugs (project_id, slug)
    SELECT project_id, slug FROM changed WHERE :operation::text = 'PUBLISH'
    ON CONFLICT (project_id, slug) DO NOTHING
),

freed_slugs AS (
    DELETE FROM shiponce.slugs USING changed
    WHERE slugs.project_id = changed.project_id AND slugs.slug IS DISTINCT FROM changed.slug
),

-- As after any delete, no release can be restored, and no secret stays behind.
forgotten_releases AS (
    UPDATE shiponce.deployments SET artifact = NULL, variables = NULL, variables_digest = NULL
    FROM changed WHERE deployments.project_id = changed.project_id AND :operation::text = 'DELETE'
)

INSERT INTO shiponce.audit (action, credential, project_id, tenant, details)
SELECT 'reconcile', :credential::text, project_id, tenant, :details::jsonb FROM changed
RETURNING project_id
