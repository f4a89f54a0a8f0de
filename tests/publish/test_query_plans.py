"""What one deployment costs must not grow with the number of others."""

import pytest

from shiponce.publish.store import heartbeats, writes


@pytest.mark.parametrize("statement", [heartbeats.JOB, heartbeats.BEAT, writes.WRITE], ids=["job", "beat", "write"])
async def test_an_owner_finds_its_app_by_key_however_few_claims_the_planner_expects(cluster, replica, statement):
    await cluster.sql("INSERT INTO apps (project_id) SELECT 'idle-' || n FROM generate_series(1, 20000) n")
    await cluster.sql("VACUUM ANALYZE apps")
    sql, names, _ = replica.parts.database._compile(statement)
    async with replica.parts.database._pool.acquire() as connection:
        await connection.execute(f"PREPARE tried AS {sql}")
        rows = await connection.fetch(f"EXPLAIN EXECUTE tried({', '.join('NULL' for _ in names)})")
    scans = [line for (line,) in rows if "Scan" in line and " on apps" in line]
    assert scans and all("using apps_pkey" in line for line in scans), scans
