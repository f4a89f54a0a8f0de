"""The checkers for trouble on the orchestrator's host: a restart, a full disk and a replaced data folder."""

from collections import Counter

# How long after its data folder was replaced a server may still be starting.
SERVER_START_SECONDS = 15
LOST_OUTPUT = "is missing from this log, because the platform's disk was full"


def survives_restarts(history):
    """No deployment fails merely because a service restarted, and no step runs twice."""
    for one in history.deployments.values():
        if one.failure == "PLATFORM" and not has_cause(history, one):
            faults = faults_during(history, one, "orchestrator", "publish", "database")
            if restarted := sorted({fault.target for fault in faults if fault.kind != "freeze"}):
                yield f"{one.id} failed during a restart of {' and '.join(restarted)}: {one.message}"
        # A build prints an id of its run as it begins and as it ends, and a line if it finds an earlier run's file.
        runs = [event.text for event in one.events if event.text.startswith("run ")]
        if len(set(runs)) > 1 or len(runs) > 2:
            yield f"the build command of {one.id} ran twice: {runs}"

    commands = Counter((seen.step, seen.deployment) for seen in history.sightings if seen.what == "ran")
    for (step, deployment_id), count in commands.items():
        one = history.deployments.get(deployment_id)
        # The copy of a data folder may lack a release's exit code. The docs say that such a command is run again.
        if count > 1 and not (one and step != "build" and faults_during(history, one, "data folder")):
            yield f"the {step} command of {deployment_id} ran {count} times"


def survives_a_full_disk(history):
    """The other checkers hold that apps serve, that no app is blamed and that a delete ends while the disk is full."""
    for one in history.deployments.values():
        if one.failure == "PLATFORM" and faults_during(history, one, "disk"):
            if one.operation == "DELETE":
                yield f"the delete {one.id} failed on a full disk: {one.message}"
            elif not has_cause(history, one):
                yield f"{one.id} failed on a full disk, and does not say why: {one.message}"


def has_cause(history, one):
    """Whether a fault on the host explains that the platform failed this deployment."""
    says_disk_is_full = faults_during(history, one, "disk") and "disk is full" in one.message
    return one.operation != "DELETE" and bool(says_disk_is_full or faults_during(history, one, "data folder"))


def may_lack_lines(history, one):
    """A full disk may lose output if the log says so. A copy of the data folder lacks what was printed after it."""
    says_so = faults_during(history, one, "disk") and any(LOST_OUTPUT in event.text for event in one.events)
    return bool(says_so or faults_during(history, one, "data folder"))


def may_be_offline(history, visit):
    """The `local` back end serves from its data folder, so apps are down from its replacement until the next start."""
    return history.backend == "local" and any(
        fault.began <= visit.ended and visit.began <= fault.ended + SERVER_START_SECONDS * (visit.status == 502)
        for fault in history.faults
        if fault.target == "data folder"
    )


def faults_during(history, one, *targets):
    began, ended = one.entered("BUILDING", "RELEASING"), one.entered("SUCCEEDED", "FAILED", "CANCELLED")
    return [
        fault for fault in history.faults if fault.target in targets and fault.began <= ended and began <= fault.ended
    ]
