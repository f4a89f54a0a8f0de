-- write: the fenced write, by which an owner records a deployment's progress.
--
-- A write adds log lines, changes the deployment's state, or both. It applies only if the writer still holds the
-- claim, and the log ends where the writer believes. So an old owner writes nothing, and a write that is sent twice
-- applies once.
--
-- One execution serves a batch of writes, so each parameter in `write` is an array with one element per write.
-- It returns one row for each write that applied. When a deployment ends, a trigger also updates the app's previews
-- and custom domains (migration 0010).

-- A locked row of `apps` is skipped. For any other locked row, the statement waits 100 ms and then fails, so that it
-- does not hold up later batches. The next step selects from this one only to make it run first.
WITH lock_timeout AS (
    SELECT set_config('lock_timeout', '100ms', true)
),

write AS (
    SELECT
        unnest(:n::int[]) AS n,  -- The write's position in the batch.
        -- The claim that the writer holds.
        unnest(:project_id::text[]) AS project_id,
        unnest(:deployment_id::text[]) AS deployment_id,
        unnest(:fence::bigint[]) AS fence,
        -- Where the log must end before the write, and where it ends afterwards.
        unnest(:after::bigint[]) AS after,
        unnest(:last_sequence::bigint[]) AS last_sequence,
        -- What to record. NULL leaves a thing as it is.
        unnest(:lines::bytea[]) AS lines,
        unnest(:cursor::bytea[]) AS cursor,
        unnest(:waiting_for_slot::boolean[]) AS waiting_for_slot,
        unnest(:state::text[]) AS state,
        unnest(:artifact::text[]) AS artifact,
        -- The outcome, which only a deployment's last write has.
        unnest(:url::text[]) AS url,
        unnest(:retained_artifacts::text[]) AS retained_artifacts,
        unnest(:failure_kind::text[]) AS failure_kind,
        unnest(:failure_message::text[]) AS failure_message,
        unnest(:release_lost::boolean[]) AS release_lost,
        unnest(:release_step_cut_off::boolean[]) AS release_step_cut_off,
        unnest(:stop_fence::bigint[]) AS stop_fence
    FROM lock_timeout
),

-- Step 1: check the fence, and lock the app so that the claim cannot change hands before the commit.
fenced AS (
    SELECT
        write.*,
        apps.slug AS app_slug,
        apps.live_deployment_id,
        coalesce(write.state IN ('SUCCEEDED', 'FAILED', 'CANCELLED'), false) AS ends,
        coalesce(write.state = 'SUCCEEDED', false) AS succeeds
    FROM write
    JOIN shiponce.apps ON apps.project_id = write.project_id
    -- With `=` in place of IS NOT DISTINCT FROM, the planner may search all running claims instead of using the key.
    WHERE apps.running_deployment_id IS NOT DISTINCT FROM write.deployment_id AND apps.fence = write.fence
        -- The locked row is the newest, but the later steps see other rows as they were when the statement began. If a
        -- caller has queued since then, a delete would miss that deployment's variables. So a change of state applies
        -- only if both views of the app agree. Otherwise its owner sends it again.
        AND (write.state IS NULL OR apps.last_sequence = (
            SELECT at_start.last_sequence FROM shiponce.apps AS at_start WHERE at_start.project_id = write.project_id
        ))
    -- A locked app is skipped, so that it delays no other. Its owner sends the write again.
    FOR NO KEY UPDATE OF apps SKIP LOCKED
),

-- Step 2: update the deployment, unless this write has been applied already.
written AS (
    UPDATE shiponce.deployments
    SET last_sequence = fenced.last_sequence,
        state = coalesce(fenced.state, deployments.state),
        cursor = coalesce(fenced.cursor, deployments.cursor),
        waiting_for_slot = coalesce(fenced.waiting_for_slot, deployments.waiting_for_slot),
        -- Usage counts a build's time from the end of its last wait.
        build_start_time = CASE
            WHEN fenced.state = 'BUILDING' OR deployments.waiting_for_slot THEN now() ELSE deployments.build_start_time
        END,
        artifact = coalesce(fenced.artifact, deployments.artifact),
        url = fenced.url,
        failure_kind = fenced.failure_kind,
        failure_message = fenced.failure_message,
        release_lost = fenced.release_lost,
        release_step_cut_off = fenced.release_step_cut_off,
        stop_fence = fenced.stop_fence,
        end_time = CASE WHEN fenced.ends THEN now() END,
        -- After its end, only a deployment that is served needs its variables, for a rollback to it or a promote.
        variables = CASE WHEN NOT fenced.ends OR fenced.url IS NOT NULL THEN deployments.variables END,
        -- A queued deployment that named no slug takes the one that the app has when the wait ends.
        slug = CASE
            WHEN deployments.state = 'QUEUED' AND deployments.keeps_slug
            THEN coalesce(fenced.app_slug, deployments.slug)
            ELSE deployments.slug
        END,
        -- A rollback from this release will go to the one that it replaces.
        previous_deployment_id = CASE
            WHEN fenced.succeeds AND deployments.operation IN ('PUBLISH', 'PROMOTE') THEN fenced.live_deployment_id
            ELSE deployments.previous_deployment_id
        END
    FROM fenced
    WHERE deployments.id = fenced.deployment_id AND deployments.last_sequence = fenced.after
    RETURNING fenced.*, deployments.slug,
        fenced.succeeds AND deployments.operation = 'DELETE' AS deletes_app,
        fenced.succeeds AND deployments.operation = 'SUSPEND' AS suspends_app,
        -- Only a release and a delete change the record of what is live. A preview has a URL, but is no release.
        fenced.succeeds AND deployments.operation <> 'PREVIEW'
            AND (fenced.url IS NOT NULL OR deployments.operation = 'DELETE') AS changes_release,
        CASE WHEN fenced.release_lost THEN deployments.artifact END AS lost_artifact
),

-- Step 3: a change of state also changes the app.
changed_app AS (
    UPDATE shiponce.apps
    SET last_sequence = apps.last_sequence + 1,
        -- The end of a deployment passes the claim to the one that waits, under a new fence, or else frees it.
        running_deployment_id = CASE
            WHEN written.ends THEN apps.waiting_deployment_id ELSE apps.running_deployment_id
        END,
        waiting_deployment_id = CASE WHEN NOT written.ends THEN apps.waiting_deployment_id END,
        owner = CASE WHEN NOT written.ends OR apps.waiting_deployment_id IS NOT NULL THEN apps.owner END,
        heartbeat_time = CASE WHEN NOT written.ends OR apps.waiting_deployment_id IS NOT NULL THEN now() END,
        -- After the database has been restored, `stop_fence` brings the fence up to the orchestrator's.
        fence = greatest(apps.fence, written.stop_fence)
            + CASE WHEN written.ends AND apps.waiting_deployment_id IS NOT NULL THEN 1 ELSE 0 END,
        lost_commits = CASE WHEN written.stop_fence > apps.fence THEN true ELSE apps.lost_commits END,
        -- A success changes what is live. An app that is not live yet has the slug of its running deployment.
        slug = CASE
            WHEN written.deletes_app THEN NULL
            WHEN written.succeeds OR apps.url IS NULL THEN nullif(written.slug, '')
            ELSE apps.slug
        END,
        url = CASE WHEN written.changes_release THEN written.url ELSE apps.url END,
        live_deployment_id = CASE
            WHEN NOT written.changes_release THEN apps.live_deployment_id
            WHEN written.url IS NOT NULL THEN written.deployment_id
        END,
        retained_artifacts = CASE
            WHEN written.changes_release THEN written.retained_artifacts::jsonb ELSE apps.retained_artifacts
        END,
        offline = CASE WHEN written.suspends_app THEN true WHEN written.changes_release THEN NULL ELSE apps.offline END,
        variables = CASE WHEN NOT written.deletes_app THEN apps.variables END,
        variables_digest = CASE WHEN NOT written.deletes_app THEN apps.variables_digest END
    FROM written
    WHERE apps.project_id = written.project_id AND written.state IS NOT NULL
    RETURNING written.n, apps.project_id, apps.slug, apps.running_deployment_id, apps.fence, apps.last_sequence
),

-- Each write that applied. The columns from `changed_app` are NULL for one that only adds lines.
applied AS (
    SELECT written.*, changed_app.last_sequence AS app_sequence,
        changed_app.running_deployment_id, changed_app.fence AS new_fence
    FROM written LEFT JOIN changed_app ON changed_app.n = written.n
),

-- Step 4: log the lines and the change of state, and queue the change's webhook.
logged_events AS (
    INSERT INTO shiponce.events (project_id, deployment_id, last_sequence, lines, state, app_sequence)
    SELECT project_id, deployment_id, last_sequence, lines, state, app_sequence FROM applied
),

queued_webhooks AS (
    INSERT INTO shiponce.deliveries (deployment_id, sequence, state, app_sequence)
    SELECT deployment_id, last_sequence, state, app_sequence FROM applied WHERE state IS NOT NULL AND :webhooks::boolean
),

-- Step 5: once nothing runs or waits, no route can use any slug but the app's own, so the others are free again.
freed_slugs AS (
    DELETE FROM shiponce.slugs
    USING changed_app
    WHERE slugs.project_id = changed_app.project_id
        AND changed_app.running_deployment_id IS NULL
        AND slugs.slug IS DISTINCT FROM changed_app.slug
),

-- Step 6: a delete forgets the app's releases and request ids. It also forgets the variables of all its deployments,
-- including those of a publish that waits behind it, because a delete must leave no secret behind.
deleted_app AS MATERIALIZED (
    SELECT project_id, deployment_id FROM written WHERE deletes_app
),

forgotten_releases AS (
    UPDATE shiponce.deployments
    SET artifact = NULL, variables = NULL, variables_digest = NULL
    FROM deleted_app
    WHERE deployments.project_id = deleted_app.project_id AND deployments.id <> deleted_app.deployment_id
),

forgotten_requests AS (
    DELETE FROM shiponce.requests
    USING deleted_app, shiponce.deployments
    WHERE requests.project_id = deleted_app.project_id
        AND requests.deployment_id = deployments.id
        AND deployments.end_time IS NOT NULL
),

-- Step 7: if the orchestrator has lost an artifact, no deployment that served it can be rolled back to any more.
lost_release AS MATERIALIZED (
    SELECT project_id, deployment_id, lost_artifact FROM written WHERE lost_artifact IS NOT NULL
),

forgotten_artifacts AS (
    UPDATE shiponce.deployments
    SET artifact = NULL
    FROM lost_release
    WHERE deployments.project_id = lost_release.project_id
        AND deployments.artifact = lost_release.lost_artifact
        AND deployments.id <> lost_release.deployment_id
)

SELECT n, slug, now() AS time, running_deployment_id, new_fence FROM applied
