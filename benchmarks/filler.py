"""Fills a database with apps that have each been published once."""

from rig import Rig, sql

# The names are spread evenly over those that callers then make up, and go in sorted, which is quicker.
FILL = """
    WITH numbers AS (
        SELECT lpad(to_hex(n * (4294967295 / {0})), 8, '0') || left(md5(n::text), 24) AS app,
            'dep-' || lpad(to_hex(n), 25, '0') AS id
        FROM generate_series(1, {0}) n),
    apps AS (
        INSERT INTO shiponce.apps (project_id, fence, last_sequence, slug, url, live_deployment_id)
        SELECT app, 1, 3, app, 'http://' || app, id FROM numbers),
    slugs AS (INSERT INTO shiponce.slugs SELECT app, app FROM numbers),
    requests AS (INSERT INTO shiponce.requests SELECT app, app, '', id FROM numbers),
    events AS (
        INSERT INTO shiponce.events (deployment_id, last_sequence, state, project_id, app_sequence)
        SELECT id, n, state, app, n
        FROM numbers, unnest('{{BUILDING,RELEASING,SUCCEEDED}}'::text[]) WITH ORDINALITY AS states (state, n))
    INSERT INTO shiponce.deployments (id, project_id, number, operation, slug, keeps_slug, source_reference, labels,
        inputs, requested_by, state, last_sequence, artifact, end_time, url)
    SELECT id, app, 1, 'PUBLISH', app, false, 'commit', '{{}}', '', '', 'SUCCEEDED', 3, 'built', now(), 'http://' || app
    FROM numbers
"""


async def fill(rig: Rig, count: int) -> None:
    # The filler's rows agree with each other, and checking their foreign keys would take minutes.
    await sql(f"{rig.database_url}?session_replication_role=replica", FILL.format(count))
    for statement in ("VACUUM ANALYZE", "CHECKPOINT"):
        await rig.sql(statement)
