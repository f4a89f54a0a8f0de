"""All that is known about one app, and the rules by which that changes. No I/O."""

import hashlib
import re
import time
from typing import Literal

from pydantic import BaseModel

from shiponce.orchestrator.backend import stale_fence
from shiponce.orchestrator.failures import Failed, PlatformFailed

Step = Literal["build", "release", "remove"]
STOPPED = "This deployment was stopped before it went live. Try again if you still want it."
MAX_RETAINED = 20  # With more artifacts, a record could outgrow an annotation's 256 KiB.
_REMEMBERED_DEPLOYMENTS = 4  # Older ones' callers are refused by the fence.


def app_name(project_id: str) -> str:
    """A hash, because project ids differ by case and may hold characters that names may not."""
    return f"app-{hashlib.sha256(project_id.encode()).hexdigest()[:32]}"


def work_name(step: Step, project_id: str, deployment_id: str) -> str:
    readable = re.sub("[^a-z0-9]", "-", deployment_id.lower())[:36]
    return f"{step}-{readable}-{hashlib.sha256(f'{project_id}/{deployment_id}'.encode()).hexdigest()[:12]}"


class Artifact(BaseModel):
    image: str
    health_path: str = ""


class Outcome(BaseModel):
    failure_kind: int = 0  # Zero for success.
    message: str = ""
    url: str = ""
    retained: list[str] = []
    has_log: bool = False  # A build's pod ended by itself, and is kept for its log.


class Work(BaseModel):
    name: str  # Of its Job or Deployment, and of a build's artifact.
    slug: str = ""
    uid: str = ""  # Of that object. Set before it may run, so that it is never made twice.
    notes: list[str] = []  # The platform's own lines of the log.
    outcome: Outcome | None = None

    def note(self, text: str) -> None:
        """Adds a line once, however many callers ask."""
        if not self.outcome and text not in self.notes:
            self.notes.append(text)

    def fail(self, error: Failed, has_log: bool = False) -> None:
        """The first outcome stands."""
        self.outcome = self.outcome or Outcome(failure_kind=error.kind, message=str(error), has_log=has_log)


class Deployment(BaseModel):
    stopped: bool = False
    steps: dict[Step, Work] = {}


class Record(BaseModel):
    format: Literal[1] = 1
    project_id: str
    fence: int = 0
    live: str = ""  # The release that gets the traffic.
    slug: str = ""  # That it is live under.
    draining: dict[str, float] = {}  # Earlier releases, and until when they run.
    artifacts: dict[str, Artifact] = {}
    released: list[str] = []  # Artifacts, the most recently live first.
    deployments: dict[str, Deployment] = {}  # Oldest first.

    def check_fence(self, fence: int) -> None:
        if fence < self.fence:
            raise stale_fence(self.fence)

    def admit(self, fence: int, deployment_id: str) -> Deployment:
        """Checks the fence. A higher one stops other deployments' work."""
        self.check_fence(fence)
        if fence > self.fence:
            self.fence = fence
            self._stop([work for key, each in self.deployments.items() if key != deployment_id for work in _of(each)])
        for old in list(self.deployments)[:-_REMEMBERED_DEPLOYMENTS]:
            if old != deployment_id and all(work.outcome for work in _of(self.deployments[old])):
                del self.deployments[old]
        return self.deployments.setdefault(deployment_id, Deployment())

    def begin(self, fence: int, deployment_id: str, step: Step, slug: str) -> Work:
        """Finds the work, or adds it in place of any other."""
        deployment = self.admit(fence, deployment_id)
        if step not in deployment.steps:
            work = Work(name=work_name(step, self.project_id, deployment_id), slug=slug)
            self._stop([work] if deployment.stopped else self.works())
            deployment.steps[step] = work
        return deployment.steps[step]

    def stop(self, fence: int, deployment_id: str) -> None:
        deployment = self.admit(fence, deployment_id)
        deployment.stopped = True
        self._stop(_of(deployment))

    def built(self, work: Work, artifact: Artifact) -> None:
        if not work.outcome:
            self.artifacts = {name: self.artifacts[name] for name in self.released} | {work.name: artifact}
            work.outcome = Outcome(has_log=True)

    def switch(self, work: Work, fence: int, artifact: str, url: str, retain: int, drain_seconds: float) -> None:
        """Moves traffic, to a release that is ready."""
        if work.outcome:
            return  # It was stopped, or failed, or another replica switched to it.
        self.check_fence(fence)
        now = time.time()
        self.draining = {name: until for name, until in self.draining.items() if until > now}
        if self.live:
            self.draining[self.live] = now + drain_seconds
        self.live, self.slug = work.name, work.slug
        self.released = list(dict.fromkeys([artifact, *self.released]))[:retain]
        work.notes.append(f"Serving at {url}")
        work.outcome = Outcome(url=url, retained=self.released)

    def go_offline(self, work: Work, fence: int) -> None:
        if not work.outcome:
            self.check_fence(fence)
            self.live, self.slug, self.draining, self.artifacts, self.released = "", "", {}, {}, []
            work.outcome = Outcome()

    def works(self) -> list[Work]:
        return [work for deployment in self.deployments.values() for work in _of(deployment)]

    def work(self, deployment_id: str, step: Step) -> Work:
        if deployment_id in self.deployments and step in self.deployments[deployment_id].steps:
            return self.deployments[deployment_id].steps[step]
        forgotten = Work(name=work_name(step, self.project_id, deployment_id))
        self._stop([forgotten])
        return forgotten

    def wanted(self, now: float) -> set[str]:
        """The names of the Jobs, Deployments and Ingresses that should exist."""
        running = [work for work in self.works() if not work.outcome]
        latest = [work for deployment in list(self.deployments.values())[-1:] for work in _of(deployment)]
        return {
            *(work.name for work in running),
            *(work.name for work in latest if work.outcome and work.outcome.has_log),
            *(name for name, until in self.draining.items() if until > now),
            *(route_name(slug) for slug in (self.slug, *(work.slug for work in running))),
            self.live,
        }

    def cut_short(self) -> set[str]:
        """The names of work that has failed, but whose pods may still run."""
        return {w.name for w in self.works() if w.outcome and w.outcome.failure_kind and not w.outcome.has_log}

    @staticmethod
    def _stop(works: list[Work]) -> None:
        for work in works:
            work.fail(PlatformFailed(STOPPED))


def route_name(slug: str) -> str:
    return f"route-{slug}"


def _of(deployment: Deployment) -> list[Work]:
    return list(deployment.steps.values())
