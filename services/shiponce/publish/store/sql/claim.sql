-- claim: the one statement that admits a caller.
--
-- The caller has read an app and made a plan for it (claims/plans.py). This statement applies the plan, but only if
-- the app is still as the caller read it. The claim, the deployments that end or start, the slug, the request id, the
-- events, the webhooks and the audit entry all commit together or not at all. Triggers fail the statement if it would
-- break a suspension, a freeze or a tenant's limit (migrations 0007 and 0008),
-- and one reserves a custom domain (0010).
--
-- One execution serves a batch of callers, so each parameter in `attempt` is an array with one element per caller.
-- It returns one row for each attempt that won. An attempt that lost changes nothing, and its caller reads again.

-- A locked row of `apps` is skipped. For any other locked row, the statement waits 100 ms and then fails, so that it
-- does not hold up later batches. The next step selects from this one only to make it run first.
WITH lock_timeout AS (
    SELECT set_config('lock_timeout', '100ms', true)
),

attempt AS (
    SELECT
        unnest(:n::int[]) AS n,  -- The attempt's position in the batch.
        unnest(:project_id::text[]) AS project_id,
        -- What the caller read, and whether its plan may interrupt an owner that is alive.
        unnest(:seen_fence::bigint[]) AS seen_fence,
        unnest(:seen_sequence::bigint[]) AS seen_sequence,
        unnest(:despite_owner::boolean[]) AS despite_owner,
        -- The app as it is to be.
        unnest(:fence::bigint[]) AS fence,
        unnest(:last_sequence::bigint[]) AS last_sequence,
        unnest(:running_deployment_id::text[]) AS running_deployment_id,
        unnest(:waiting_deployment_id::text[]) AS waiting_deployment_id,
        unnest(:app_slug::text[]) AS app_slug,
        -- The deployments to end, as a JSON array, and the deployment that takes their place.
        unnest(:endings::text[]) AS endings,
        unnest(:replaced_by::text[]) AS replaced_by,
        -- For the audit log.
        unnest(:action::text[]) AS action,
        unnest(:credential::text[]) AS credential,
        unnest(:reason::text[]) AS reason,
        -- The deployment to start. These are NULL if the plan starts none, as for a cancel.
        unnest(:id::text[]) AS id,
        unnest(:state::text[]) AS state,
        unnest(:operation::text[]) AS operation,
        unnest(:slug::text[]) AS slug,
        unnest(:keeps_slug::boolean[]) AS keeps_slug,
        unnest(:source_digest::text[]) AS source_digest,
        unnest(:source_reference::text[]) AS source_reference,
        unnest(:tree_digest::text[]) AS tree_digest,
        unnest(:restored_deployment_id::text[]) AS restored_deployment_id,
        unnest(:route::text[]) AS route,
        unnest(:labels::text[]) AS labels,
        unnest(:no_cache::boolean[]) AS no_cache,
        unnest(:purge::boolean[]) AS purge,
        unnest(:forced::boolean[]) AS forced,
        unnest(:current_variables::boolean[]) AS current_variables,
        unnest(:inputs::bytea[]) AS inputs,
        unnest(:requested_by::text[]) AS requested_by,
        unnest(:trace_parent::text[]) AS trace_parent,
        unnest(:request_id::text[]) AS request_id,
        unnest(:fingerprint::bytea[]) AS fingerprint
    FROM lock_timeout
),

-- Only the first attempt on each app is tried. The others lose.
plan AS (
    SELECT DISTINCT ON (project_id) * FROM attempt ORDER BY project_id, n
),

-- Step 1: decide who wins. This condition is what keeps two callers from both winning.
claimable AS (
    SELECT plan.*
    FROM plan
    JOIN shiponce.apps ON apps.project_id = plan.project_id
    WHERE
        -- The claim has not changed hands, and no deployment has changed state, since the caller read the app.
        apps.fence = plan.seen_fence AND apps.last_sequence = plan.seen_sequence
        AND (
            -- Nothing is running,
            apps.running_deployment_id IS NULL
            -- or the claim has expired. A claim that was handed over has no owner, and never expires.
            OR (apps.owner IS NOT NULL AND apps.heartbeat_time < now() - :claim_ttl::interval)
            -- or the caller asked to queue, replace or cancel.
            OR plan.despite_owner
        )
    -- A locked app is skipped, so that it delays no other. Its caller reads it again, as after any lost attempt.
    FOR NO KEY UPDATE OF apps SKIP LOCKED
),

-- Step 2: take the claim. A fence that rises makes this replica the owner. Otherwise the owner stays as it is.
existing_app AS (
    UPDATE shiponce.apps
    SET running_deployment_id = claimable.running_deployment_id,
        waiting_deployment_id = claimable.waiting_deployment_id,
        fence = claimable.fence,
        last_sequence = claimable.last_sequence,
        slug = claimable.app_slug,
        owner = CASE
            WHEN claimable.running_deployment_id IS NULL THEN NULL
            WHEN claimable.fence = apps.fence THEN apps.owner
            ELSE :replica::text
        END,
        heartbeat_time = CASE
            WHEN claimable.running_deployment_id IS NULL THEN NULL
            WHEN claimable.fence = apps.fence THEN apps.heartbeat_time
            ELSE now()
        END,
        -- A suspend, a resume and a purge each take effect on other callers now, and not only when they have run.
        suspend_time = CASE claimable.operation
            WHEN 'SUSPEND' THEN coalesce(apps.suspend_time, now()) WHEN 'RESUME' THEN NULL ELSE apps.suspend_time
        END,
        suspend_reason = CASE claimable.operation
            WHEN 'SUSPEND' THEN coalesce(claimable.reason, apps.suspend_reason, '')
            WHEN 'RESUME' THEN NULL
            ELSE apps.suspend_reason
        END,
        token_generation = CASE
            WHEN claimable.purge THEN coalesce(apps.token_generation, 0) + 1 ELSE apps.token_generation
        END
    FROM claimable
    WHERE apps.project_id = claimable.project_id
    RETURNING claimable.*, apps.variables, apps.variables_digest, apps.tenant, apps.token_generation
),

-- On a first publish there is no row to lock, so the primary key decides who wins.
new_app AS (
    INSERT INTO shiponce.apps (project_id, running_deployment_id, fence, last_sequence, slug, owner, heartbeat_time)
    SELECT project_id, running_deployment_id, fence, last_sequence, app_slug, :replica::text, now()
    FROM plan
    WHERE seen_fence = 0 AND NOT EXISTS (SELECT FROM shiponce.apps WHERE apps.project_id = plan.project_id)
    ON CONFLICT (project_id) DO NOTHING
    RETURNING project_id, variables, variables_digest, tenant, token_generation
),

-- The attempts that won, each with its app's variables. Every later step works on these alone.
won AS (
    SELECT * FROM existing_app
    UNION ALL
    SELECT plan.*, new_app.variables, new_app.variables_digest, new_app.tenant, new_app.token_generation
    FROM new_app JOIN plan ON plan.project_id = new_app.project_id
),

-- Step 3: end the deployments that the plan cancels, replaces or abandons.
ended AS (
    UPDATE shiponce.deployments
    SET state = ending.state,
        failure_kind = ending.failure_kind,
        failure_message = ending.failure_message,
        stop_fence = ending.stop_fence,
        replaced_by = won.replaced_by,
        end_time = now(),
        last_sequence = deployments.last_sequence + 1,
        variables = NULL,
        forced = NULL  -- See the constraint `forced_is_not_displaced`.
    FROM won, jsonb_to_recordset(won.endings::jsonb) AS ending (
        id text, app_sequence bigint, state text, failure_kind text, failure_message text, stop_fence bigint
    )
    WHERE deployments.id = ending.id
    RETURNING deployments.project_id, deployments.id, deployments.last_sequence, deployments.state, ending.app_sequence
),

-- Step 4: start the new deployment. A rollback, rename, resume or promote copies the release that it restores.
started AS (
    INSERT INTO shiponce.deployments (
        id, project_id, number, state, operation, slug, keeps_slug,
        source_digest, source_reference, tree_digest, labels, no_cache, inputs, requested_by, trace_parent,
        purge, forced, credential, tenant, route, max_previews,
        restored_deployment_id, artifact, previous_deployment_id, variables, variables_digest
    )
    SELECT
        won.id, won.project_id, won.last_sequence, won.state, won.operation, won.slug, won.keeps_slug,
        won.source_digest, won.source_reference, won.tree_digest, won.labels::jsonb, won.no_cache, won.inputs,
        won.requested_by, won.trace_parent,
        won.purge, won.forced, won.credential, won.tenant,
        won.route, CASE WHEN won.operation = 'PREVIEW' THEN :max_previews::int END,
        won.restored_deployment_id, restored.artifact, restored.previous_deployment_id,
        CASE WHEN restored.id IS NULL OR won.current_variables THEN won.variables ELSE restored.variables END,
        CASE WHEN restored.id IS NULL OR won.current_variables THEN won.variables_digest ELSE restored.variables_digest END
    FROM won
    LEFT JOIN shiponce.deployments AS restored ON restored.id = won.restored_deployment_id
    WHERE won.id IS NOT NULL
        -- This is always true. PostgreSQL may run the steps in any order, and reading `ended` makes it finish step 3
        -- first. Otherwise the unique index `one_at_a_time` could see two running deployments.
        AND (SELECT count(*) FROM ended) >= 0
    RETURNING
        id, project_id, number, operation, slug, source_digest, source_reference, restored_deployment_id, labels,
        variables_digest, requested_by, trace_parent, create_time, state, last_sequence, cursor, artifact, end_time,
        url, failure_kind, failure_message, release_lost, replaced_by, previous_deployment_id, log_expire_time,
        tree_digest, no_cache, purge, forced, credential, tenant, waiting_for_slot, route, max_previews,
        release_step_cut_off
),

-- Step 5: reserve the slug. If another project has it, `slug_has_one_project` fails the whole statement.
reserved_slug AS (
    INSERT INTO shiponce.slugs (project_id, slug)
    SELECT project_id, slug FROM started WHERE slug <> ''  -- The purge of a deleted app has no slug.
    ON CONFLICT (project_id, slug) DO NOTHING
),

-- Once nothing runs or waits, no route can use any slug but the app's own, so the others are free again.
freed_slugs AS (
    DELETE FROM shiponce.slugs
    USING won
    WHERE slugs.project_id = won.project_id
        AND won.running_deployment_id IS NULL
        AND slugs.slug IS DISTINCT FROM won.app_slug
),

-- Step 6: remember the request id, so that a repeat of the request gets the same deployment.
remembered_request AS (
    INSERT INTO shiponce.requests (project_id, request_id, fingerprint, deployment_id)
    SELECT project_id, request_id, fingerprint, id FROM won WHERE request_id IS NOT NULL
),

-- Step 7: log each change of state, and queue its webhook.
state_change AS (
    SELECT project_id, id, last_sequence, state, app_sequence FROM ended
    UNION ALL
    SELECT project_id, id, last_sequence, state, number FROM started
),

logged_events AS (
    INSERT INTO shiponce.events (project_id, deployment_id, last_sequence, state, app_sequence)
    SELECT project_id, id, last_sequence, state, app_sequence FROM state_change
),

queued_webhooks AS (
    INSERT INTO shiponce.deliveries (deployment_id, sequence, state, app_sequence)
    SELECT id, last_sequence, state, app_sequence FROM state_change WHERE :webhooks::boolean
),

-- The remaining steps play no part in who wins. This one records who made the change.
audited AS (
    INSERT INTO shiponce.audit (action, credential, project_id, tenant, details)
    SELECT action, credential, project_id, tenant, jsonb_strip_nulls(jsonb_build_object(
        'deployment_id', coalesce(id, endings::jsonb -> 0 ->> 'id'),  -- A cancel names the deployment that it ends.
        'slug', nullif(slug, ''), 'requested_by', nullif(requested_by, ''), 'reason', reason,
        'route', route, 'restored_deployment_id', restored_deployment_id
    ))
    FROM won
),

-- A source that has no account yet counts against the account of the first app to publish it.
counted_source AS (
    UPDATE shiponce.sources
    SET account = coalesce(won.tenant, '~' || won.project_id), project_id = won.project_id
    FROM won
    WHERE sources.digest = won.source_digest AND won.restored_deployment_id IS NULL
        -- One that the tenant's own key uploaded has its account, and only gets its project.
        AND (sources.account IS NULL OR (sources.account = won.tenant AND sources.project_id IS NULL))
),

-- These two steps revoke the keys and tokens of an app that is being purged.
revoked_keys AS (
    UPDATE shiponce.keys SET revoke_time = now()
    WHERE project_id = ANY (ARRAY(SELECT project_id FROM won WHERE purge)) AND revoke_time IS NULL
),

revoked_tokens AS (
    INSERT INTO shiponce.revocations (project_id, token_generation)
    SELECT project_id, token_generation FROM won WHERE purge
)

-- The deployment's columns are NULL for a winner that started none.
SELECT won.n, started.*
FROM won LEFT JOIN started ON started.id = won.id
