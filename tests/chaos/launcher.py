"""`shiponce serve <role>`, with a witness inside the orchestrator, and perhaps with a safeguard taken away."""

import json
import os
import re
import sys
import time
from pathlib import Path


def witness(path, sabotage=None):
    """Notes each call that the orchestrator admits, and each piece of work. It changes nothing that either does."""
    from shiponce.orchestrator.command.hosting import CommandHosting
    from shiponce.orchestrator.disk.backend import DiskBackend
    from shiponce.orchestrator.local.hosting import LocalHosting

    notes = Path(path).open("ab", buffering=0)  # noqa: SIM115

    def note(what, *details):
        notes.write(json.dumps([what, time.time(), *details]).encode() + b"\n")

    def note_calls(step, original):
        async def call(self, request):
            arrived = time.time()
            answer = await original(self, request)
            note("admitted", step, request.claim.project_id, request.deployment_id, request.claim.fence, arrived)
            return answer

        return call

    def note_work(step, original):
        async def work(self, job):
            note("began", step, job.project_id, job.deployment_id)
            if isinstance(self, LocalHosting) and step != "build":
                note("moved", step, job.project_id, job.deployment_id)
            try:
                return await original(self, job)
            finally:
                note("ended", step, job.project_id, job.deployment_id)

        return work

    if sabotage:
        globals()[sabotage]()
    note("started")
    for step in ("build", "release", "remove", "suspend"):
        setattr(DiskBackend, step, note_calls(step, getattr(DiskBackend, step)))
        for hosting in (LocalHosting, CommandHosting):
            setattr(hosting, step, note_work(step, getattr(hosting, step)))
    for step in ("serve_preview", "remove_previews", "set_domains"):
        setattr(DiskBackend, step, note_calls(step, getattr(DiskBackend, step)))


def edited(statement, pattern, replacement):
    """The statement with one part of its SQL replaced. It fails if the SQL no longer has that part."""
    text, count = re.subn(pattern, replacement, statement.text, flags=re.DOTALL)
    assert count == 1, f"{statement.name}.sql has {count} matches for {pattern}"
    return statement._replace(text=text)


def without_claim_condition():
    from shiponce.publish.store import claims

    claims.CLAIM = edited(claims.CLAIM, r"apps\.fence = plan\.seen_fence.*?OR plan\.despite_owner\s*\)", "true")


def without_fence_check():
    from shiponce.publish.store import writes

    writes.WRITE = edited(writes.WRITE, r"WHERE apps\.running_deployment_id IS NOT DISTINCT.*?= write\.fence", "")


def without_early_resuming():
    from shiponce.publish.store import heartbeats

    heartbeats.TAKE_OVER = edited(heartbeats.TAKE_OVER, r" OR owner IN \(SELECT name FROM silent\)", "")


def without_surviving_builds():
    from shiponce.orchestrator.local.hosting import LocalHosting

    LocalHosting.survives_restarts = False


def without_single_transaction():
    """An owner's write changes the state, and a second statement then adds the event."""
    from shiponce.publish.store import writes
    from shiponce.publish.store.connections import session
    from shiponce.publish.store.database import Database

    writes.WRITE = edited(writes.WRITE, r"(app_sequence FROM applied)\n", r"\1 WHERE false\n")
    run = Database.run_once
    add_event = """
        INSERT INTO shiponce.events (project_id, deployment_id, last_sequence, lines, state, app_sequence)
        SELECT $1, $2, $3, $4, $5::text, CASE WHEN $5::text IS NOT NULL THEN last_sequence END
        FROM shiponce.apps WHERE project_id = $1::text
    """

    async def run_in_two(self, statement, /, **arguments):
        rows = await run(self, statement, **arguments)
        for row in rows if statement is writes.WRITE else ():
            names = ("project_id", "deployment_id", "last_sequence", "lines", "state")
            async with session(os.environ["SHIPONCE_DATABASE_URL"]) as connection:
                await connection.execute(add_event, *(arguments[name][row["n"] - 1] for name in names))
        return rows

    Database.run_once = run_in_two


if __name__ == "__main__":
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    _, role, change, *arguments = sys.argv
    globals()[change](*arguments)

    from shiponce.cli.main import main

    sys.argv[1:] = ["serve", role]
    main()
