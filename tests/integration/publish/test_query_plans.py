"""What one deployment costs must not grow with the number of others."""

import json

import pytest

from shiponce.publish.store import claims, heartbeats, reads, writes
from tests.integration.publish.statements import STATEMENTS

FILL = """
    WITH numbers AS (SELECT 'n-' || n AS n FROM generate_series(1, 20000) n),
    apps AS (INSERT INTO apps (project_id, slug, live_deployment_id) SELECT n, n, n FROM numbers),
    slugs AS (INSERT INTO slugs SELECT n, n FROM numbers),
    routes AS (INSERT INTO routes SELECT n, n, true, n, 1 FROM numbers),
    unverified_domains AS (INSERT INTO unverified_domains SELECT n, n, n FROM numbers),
    sources AS (INSERT INTO sources SELECT n FROM numbers),
    requests AS (INSERT INTO requests SELECT n, n, '', n FROM numbers),
    audit AS (INSERT INTO audit (action, credential, project_id, details) SELECT '', '', n, '{}' FROM numbers),
    revocations AS (INSERT INTO revocations (key_id, time) SELECT n, now() - interval '1 hour' FROM numbers),
    recent_publishes AS (INSERT INTO recent_publishes SELECT n, 1 FROM numbers),
    events AS (
        INSERT INTO events (deployment_id, last_sequence, state, project_id, app_sequence)
        SELECT n, 1, 'SUCCEEDED', n, 1 FROM numbers),
    deliveries AS (INSERT INTO deliveries SELECT n, 1, 1, 'SUCCEEDED', now(), 0, 'infinity' FROM numbers)
    INSERT INTO deployments (id, project_id, number, operation, slug, keeps_slug, source_digest, labels, inputs,
        requested_by, state, end_time, url)
    SELECT n, n, 1, 'PUBLISH', n, false, n, '{}', '', '', 'SUCCEEDED', now(), n FROM numbers
"""
CLAIM_ALL = "UPDATE apps SET running_deployment_id = project_id, owner = 'other', heartbeat_time = 'infinity'"


async def scans_of(replica, statement):
    """The steps that read a table, in the plan that a replica's session would cache."""

    def steps(step):
        if "Relation Name" in step and "Scan" in step["Node Type"]:
            yield step
        for child in step.get("Plans", []):
            yield from steps(child)

    sql, names, _ = replica.parts.database.compile(statement)
    arguments = f"({', '.join('NULL' for _ in names)})" if names else ""
    async with replica.parts.database._pool.acquire() as connection:
        await connection.execute(f"PREPARE tried AS {sql}")
        plan = await connection.fetchval(f"EXPLAIN (FORMAT JSON) EXECUTE tried{arguments}")
        await connection.execute("DEALLOCATE tried")
    return list(steps(json.loads(plan)[0]["Plan"]))


@pytest.mark.parametrize(
    "statement",
    [reads.CLAIMED_DEPLOYMENT, heartbeats.HEARTBEAT, writes.WRITE, claims.CLAIM],
    ids=["read", "heartbeat", "write", "claim"],
)
async def test_an_owner_finds_its_app_by_key_however_few_claims_the_planner_expects(cluster, replica, statement):
    await cluster.sql("INSERT INTO apps (project_id) SELECT 'idle-' || n FROM generate_series(1, 20000) n")
    await cluster.sql("VACUUM ANALYZE apps")
    scans = [scan for scan in await scans_of(replica, statement) if scan["Relation Name"] == "apps"]
    assert {scan["Index Name"] for scan in scans} == {"apps_pkey"}


@pytest.mark.parametrize(
    "upkeep",
    [["VACUUM"], ["VACUUM ANALYZE"], [CLAIM_ALL, "VACUUM ANALYZE"]],
    ids=["no statistics", "statistics", "statistics from a rush"],
)
async def test_no_statement_walks_a_large_table(cluster, replica, upkeep):
    for query in (FILL, *upkeep):
        await cluster.sql(query)
    # These hold only the rows that a sweep is looking for, or one row for each replica.
    short = {"claims_by_owner", "deployments_to_stop", "replicas", "replicas_pkey"}
    walks = [
        (name, scan.get("Index Name", scan["Relation Name"]))
        for name, statement in STATEMENTS.items()
        for scan in await scans_of(replica, statement)
        if "Index Cond" not in scan and scan.get("Index Name", scan["Relation Name"]) not in short
    ]
    assert STATEMENTS
    assert not walks
