"""What the database and the orchestrator saw. Triggers keep each step of every claim, in its own transaction."""

import json
from collections import defaultdict
from itertools import groupby

from tests.chaos.history import AuditEntry, Commit, Deployment, Event, Renewal, Sighting

# Every change to an app happens under its row's lock, so `n` is the order of an app's commits.
TRIGGERS = """
    CREATE SCHEMA chaos;
    CREATE TABLE chaos.changes (
        n bigserial, xid bigint DEFAULT txid_current(), time float DEFAULT extract(epoch FROM clock_timestamp()),
        replica text DEFAULT current_setting('application_name'), project_id text, what text, fields json
    );
    CREATE TABLE chaos.renewals (
        time float DEFAULT extract(epoch FROM clock_timestamp()),
        replica text DEFAULT current_setting('application_name'), resume_time float
    );
    CREATE FUNCTION chaos.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF TG_TABLE_NAME = 'apps' THEN
            INSERT INTO chaos.changes (project_id, what, fields) VALUES (NEW.project_id, 'claim', json_build_array(
                NEW.running_deployment_id, NEW.fence, NEW.owner, extract(epoch FROM NEW.heartbeat_time),
                NEW.waiting_deployment_id, NEW.suspend_time IS NOT NULL
            ));
        ELSIF TG_TABLE_NAME = 'replicas' THEN
            INSERT INTO chaos.renewals (resume_time) VALUES (extract(epoch FROM NEW.resume_time));
        ELSIF TG_TABLE_NAME = 'events' THEN
            INSERT INTO chaos.changes (project_id, what, fields)
            VALUES (NEW.project_id, 'event', json_build_array(NEW.deployment_id, NEW.last_sequence));
        ELSE
            INSERT INTO chaos.changes (project_id, what, fields)
            VALUES (coalesce(NEW.project_id, OLD.project_id), 'slug', json_build_array(OLD.slug, NEW.slug));
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER INSERT OR UPDATE ON shiponce.apps FOR EACH ROW EXECUTE FUNCTION chaos.note();
    CREATE TRIGGER note AFTER INSERT OR UPDATE ON shiponce.replicas FOR EACH ROW EXECUTE FUNCTION chaos.note();
    CREATE TRIGGER note AFTER INSERT ON shiponce.events FOR EACH ROW EXECUTE FUNCTION chaos.note();
    CREATE TRIGGER note AFTER INSERT OR DELETE ON shiponce.slugs FOR EACH ROW EXECUTE FUNCTION chaos.note();
"""
# A cancel's entry names the deployment that it ends.
STARTS_IN_AUDIT_LOG = """
    SELECT details ->> 'deployment_id', project_id, action, credential, time FROM shiponce.audit
    WHERE details ? 'deployment_id' AND action <> 'cancel' ORDER BY id
"""


async def read_database(connection, history):
    async with connection.transaction(isolation="repeatable_read"):
        deployments = await connection.fetch("SELECT * FROM shiponce.deployments ORDER BY project_id, number")
        events = await connection.fetch("SELECT * FROM shiponce.events ORDER BY deployment_id, last_sequence")
        changes = await connection.fetch("SELECT * FROM chaos.changes ORDER BY project_id, n")
        renewals = await connection.fetch("SELECT * FROM chaos.renewals ORDER BY replica, time")
        audit = await connection.fetch(STARTS_IN_AUDIT_LOG)

    history.audit = [AuditEntry(*row[:-1], row["time"].timestamp()) for row in audit]
    history.renewals = {
        replica: [Renewal(row["time"], row["resume_time"]) for row in rows]
        for replica, rows in groupby(renewals, lambda row: row["replica"])
    }
    logs, app_logs = defaultdict(list), defaultdict(list)
    for row in events:
        time, lines = row["time"].timestamp(), json.loads(row["lines"] or b"[]")
        entries = [("", line) for line in lines] + ([(row["state"], "")] if row["state"] else [])
        first = row["last_sequence"] - len(entries) + 1
        logs[row["deployment_id"]] += [Event(n, *entry, time) for n, entry in enumerate(entries, first)]
        if row["app_sequence"]:
            app_logs[row["project_id"]].append(Event(row["app_sequence"], row["state"], row["deployment_id"], time))
    history.app_logs = {project: sorted(log) for project, log in app_logs.items()}

    details = ("operation", "slug", "source_digest", "requested_by", "failure_kind", "failure_message", "replaced_by")
    history.deployments = {
        row["id"]: Deployment(
            *(row[name] for name in ("id", "project_id", "number", "state", "last_sequence")),
            logs[row["id"]],
            *(row[name] or "" for name in details),
            region=json.loads(row["labels"]).get("region", ""),
            url=row["url"] or "",
            credential=row["credential"],
            route=row["route"] or "",
            restored=row["restored_deployment_id"] or "",
        )
        for row in deployments
    }
    # A replica writes no name but its own, so the first to write one is who it stands for.
    names = {None: ""}
    for row in sorted(changes, key=lambda row: row["n"]):
        if row["what"] == "claim":
            names.setdefault(json.loads(row["fields"])[2], row["replica"])
    by_app = groupby(changes, lambda row: row["project_id"])
    history.commits = {project: _commits(rows, names) for project, rows in by_app}


def _commits(changes, names):
    commits, commit = [], Commit(0, "", "", 0, "", 0)
    for _, (*rows,) in groupby(changes, lambda row: row["xid"]):
        commit = commit._replace(time=rows[0]["time"], replica=rows[0]["replica"], events=())
        for row in rows:
            match row["what"], json.loads(row["fields"]):
                case "claim", [running, fence, owner, beat, waiting, is_suspended]:
                    commit = commit._replace(running=running or "", fence=fence, owner=names[owner], heartbeat=beat)
                    commit = commit._replace(waiting=waiting or "", is_suspended=is_suspended)
                case "event", event:
                    commit = commit._replace(events=(*commit.events, tuple(event)))
                case "slug", [freed, taken]:
                    commit = commit._replace(slugs=(commit.slugs | {taken}) - {freed, None})
        commits.append(commit)
    return commits


def read_sightings(path):
    return [Sighting(*json.loads(line)) for line in path.read_text().splitlines()]
