"""A build outlives the pods of the services that started it."""

from tests.cluster import apps, machine
from tests.cluster.platform import BUILDS, PATIENCE, SYSTEM
from tests.support.waiting import until

ROLES = ("publish", "orchestrator")
# The build counts until it is told to stop, so that every kill lands in the middle of its output.
COUNT = """
import itertools, os, time
for number in itertools.count(1):
    print("count", number, flush=True)
    if os.path.exists("/work/enough"):
        break
    time.sleep(0.5)
print("counted to", number)
"""


def kill(platform, pod):
    """Sends SIGKILL first, because deleting a pod would let it hand its work over."""
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    machine.run(f"ctr --namespace k8s.io tasks kill --all --signal KILL {container}")
    platform.api.call("DELETE", SYSTEM, f"pods/{pod['metadata']['name']}", gracePeriodSeconds=0)


def test_killing_both_services_in_mid_build_leaves_one_job_and_a_gapless_log(platform, project, alone):
    source = platform.upload({**apps.server("survived", build="python3 count.py"), "count.py": COUNT})
    result = platform.client.publish(project, source, slug=project)
    events, seen = platform.client.watch(result.deployment_id, timeout=2 * PATIENCE), []

    def read_until(text):
        while not seen or seen[-1].log_line.text != text:
            seen.append(next(events))

    read_until("count 1")
    (job,), (build,) = (platform.objects(BUILDS, kind, project) for kind in ("jobs", "pods"))
    in_build = (build["metadata"]["name"], "--namespace", BUILDS, "--container=build")

    # Every replica is killed, so that those which had the work are among them.
    pods = [pod for role in ROLES for pod in platform.service_pods(role)]
    for pod in pods:
        kill(platform, pod)
    printed = platform.api.run("kubectl", "logs", *in_build).stdout.count(" count ")
    until(lambda: sum(len(platform.service_pods(role)) for role in ROLES) == len(pods), PATIENCE, interval=1)
    read_until(f"count {printed + 5}")

    platform.api.run("kubectl", "exec", *in_build, "--", "touch", "/work/enough")
    seen += events

    assert [event.sequence for event in seen] == list(range(1, len(seen) + 1))
    *counted, total = (event.log_line.text for event in seen if event.log_line.text.startswith("count"))
    assert counted == [f"count {number}" for number in range(1, int(total.removeprefix("counted to ")) + 1)]
    assert seen[-1].state_change.url and platform.get(project).text == "survived"
    for kind, first in {"jobs": job, "pods": build}.items():
        (only,) = platform.objects(BUILDS, kind, project)
        assert only["metadata"]["uid"] == first["metadata"]["uid"]
