"""The stored state of one app, and the rules by which it changes. This module does no I/O.

The field names of these models are stored in the cluster, so they must not be renamed.
"""

import hashlib
import re
import time
from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel

from shiponce.orchestrator.backend import stale_fence
from shiponce.orchestrator.failures import Failed
from shiponce.orchestrator.kubernetes.work_record import DeploymentSteps, PendingSwitch, Step, WorkOutcome, WorkRecord

SUSPENSION_PREFIX = "suspend"  # The name of a suspension, and so of its Deployment, starts with this.
MAX_RETAINED = 20  # With more artifacts, a record could outgrow an annotation's 256 KiB.
_MAX_PREVIEW_BYTES = 64 << 10  # This is the previews' share of those 256 KiB.
_REMEMBERED_DEPLOYMENTS = 4  # Older deployments can be dropped, because their callers' fences are stale.


def app_name(project_id: str) -> str:
    """Returns the name of an app's Service. It is a hash, because a project id may not be a valid Kubernetes name."""
    return f"app-{hashlib.sha256(project_id.encode()).hexdigest()[:32]}"


def work_name(prefix: str, project_id: str, deployment_id: str) -> str:
    readable = re.sub("[^a-z0-9]", "-", deployment_id.lower())[:36]
    return f"{prefix}-{readable}-{hashlib.sha256(f'{project_id}/{deployment_id}'.encode()).hexdigest()[:12]}"


def route_name(slug: str) -> str:
    """Returns the name of the Ingress for a slug, or for a preview's name."""
    return f"route-{slug}"


def domain_route_name(host: str) -> str:
    """Returns the name of a custom domain's Ingress. It is a hash, because a host may fill all of a name's length."""
    return f"domain-{hashlib.sha256(host.encode()).hexdigest()[:32]}"


class Artifact(BaseModel):
    """The result of a successful build."""

    image: str
    health_path: str = ""
    port: int = 0  # The port in shiponce.toml, or else the one that the image exposes, or zero.
    runs_in_shell: bool = True  # True if `sh -c` may start the server, which then needs pre_stop.sh to get SIGTERM.
    release_command: str = ""  # The app's release step, or empty if it has none.
    from_preview: bool = False  # True if a preview's build made it. Such a build stores no cache.


class Preview(BaseModel):
    """A preview that is being served."""

    work: str  # The name of its Kubernetes Deployment and its Service.
    artifact: str


class ClusterAppRecord(BaseModel):
    """Everything that is stored about one app."""

    format: Literal[1, 2] = 1  # See `required_format`.
    project_id: str
    fence: int = 0
    live: str = ""  # The name of the release or the suspension that gets the traffic, or empty.
    slug: str = ""  # The slug under which the app is live, or empty.
    suspended_offline: bool = False  # True if the app was suspended while not live. It is ignored once it is live.
    may_have_ingress: bool = False  # True from before the app's first Ingress is made until its last one is gone.
    draining: dict[str, float] = {}  # The names of earlier releases, each with the Unix time until which it runs.
    artifacts: dict[str, Artifact] = {}
    released: list[str] = []  # The artifacts that have been live, the most recent first.
    deployments: dict[str, DeploymentSteps] = {}  # By deployment id, the oldest first.
    cached_build: str = ""  # The build that stored the app's cache. See `last_build`.
    previews: dict[str, Preview] = {}  # By name.
    domains: list[str] = []  # The hosts of the app's custom domains.

    def required_format(self) -> Literal[1, 2]:
        """Returns 2 if an orchestrator of the earlier version must leave this app alone.

        That version would drop the fields that it does not know, delete the objects of previews and domains, and
        release without the release step. It cannot read format 2, so it changes nothing, and its callers try again.
        """
        has_new_artifacts = any(each.release_command or each.from_preview for each in self.artifacts.values())
        has_new_work = any(work.release_step or (work.ingresses and not work.outcome) for work in self.all_work())
        return 2 if self.previews or self.domains or has_new_artifacts or has_new_work else 1

    def check_fence(self, fence: int) -> None:
        if fence < self.fence:
            raise stale_fence(self.fence)

    def admit(self, fence: int, deployment_id: str) -> DeploymentSteps:
        """Rejects a stale fence and records a newer one. Returns the deployment, adding it if it is new.

        A newer fence stops the work of other deployments only. If it comes with the same deployment, another Publish
        replica has resumed that deployment, and its work must continue.
        """
        self.check_fence(fence)
        if fence > self.fence:
            self.fence = fence
            for other_id, other in self.deployments.items():
                if other_id != deployment_id:
                    self._stop(other.all_work())
        for old_id in list(self.deployments)[:-_REMEMBERED_DEPLOYMENTS]:
            if old_id != deployment_id and all(work.outcome for work in self.deployments[old_id].all_work()):
                del self.deployments[old_id]
        return self.deployments.setdefault(deployment_id, DeploymentSteps())

    def begin(self, fence: int, deployment_id: str, step: Step, slug: str, name_prefix: str = "") -> WorkRecord:
        """Returns the work for this step. If it is new, it is added, and the app's unfinished work is stopped."""
        deployment = self.admit(fence, deployment_id)
        if step not in deployment.steps:
            work = WorkRecord(name=work_name(name_prefix or step, self.project_id, deployment_id), slug=slug)
            if deployment.stopped:
                # The Stop call arrived before this one, so the work is recorded as stopped and never starts.
                self._stop([work])
            else:
                self._stop(self.all_work())
            deployment.steps[step] = work
        return deployment.steps[step]

    def stop(self, fence: int, deployment_id: str) -> None:
        deployment = self.admit(fence, deployment_id)
        deployment.stopped = True
        self._stop(deployment.all_work())

    def finish_build(self, work: WorkRecord, artifact: Artifact) -> None:
        """Records a successful build. Its artifact replaces any earlier one that no release or preview has used."""
        if not work.outcome:
            self.cached_build = self.last_build() if artifact.from_preview else work.name
            used = [*self.released, *self._previewed()]
            self.artifacts = {name: self.artifacts[name] for name in used} | {work.name: artifact}
            work.outcome = WorkOutcome(has_log=True)

    def switch(self, work: WorkRecord, fence: int, artifact: str, url: str, retain: int, drain_seconds: float) -> None:
        """Moves traffic to a release that is ready. Only a caller with the current fence may do so."""
        if work.outcome:
            return  # The release was stopped or has failed, or another replica has already switched to it.
        self.check_fence(fence)
        now = time.time()
        self.draining = {name: until for name, until in self.draining.items() if until > now}
        if self.live:
            self.draining[self.live] = now + drain_seconds
        work.pending_switch = PendingSwitch(
            time=now, old_release=self.live, old_slug=self.slug, old_released=self.released
        )
        self.live, self.slug = work.name, work.slug
        self.released = list(dict.fromkeys([artifact, *self.released]))
        work.outcome = WorkOutcome(url=url, retained=self.released[:retain])

    def confirm_switch(self, work: WorkRecord, drain_seconds: float) -> None:
        """Records that visitors get the release. The old one's time to drain is counted from now."""
        if work.pending_switch and work.outcome:
            if work.pending_switch.old_release:
                self.draining[work.pending_switch.old_release] = time.time() + drain_seconds
            self._make_final(work, f"Serving at {work.outcome.url}")

    def undo_switch(self, work: WorkRecord, fence: int, error: Failed) -> None:
        """Moves traffic back, and fails a release or a preview whose switch cannot be confirmed."""
        if switch := work.pending_switch:
            self.check_fence(fence)
            if work.is_preview:
                self._drop_previews([work.slug])
            else:
                self.live, self.slug, self.released = switch.old_release, switch.old_slug, switch.old_released
                self.draining.pop(self.live, None)
            work.pending_switch = work.outcome = None
            work.fail(error)

    def _make_final(self, work: WorkRecord, note: str) -> None:
        """Ends a pending switch. It can no longer be undone, so the artifacts that are not retained are dropped."""
        assert work.outcome and work.pending_switch
        work.note(note)
        if work.is_preview:
            self._drop_previews(work.pending_switch.old_previews)
        else:
            earlier, self.released = self.released, work.outcome.retained
            self._drop_unused(earlier)
        work.pending_switch = None

    def has_room_for_preview(self, artifact: str, kept: Collection[str]) -> bool:
        """This cannot be asked before the build, whose request does not say which previews are kept."""
        previews = [each for name, each in self.previews.items() if name in kept]
        parts = [*previews, *(self.artifacts[each.artifact] for each in previews), self.artifacts[artifact]]
        return sum(len(part.model_dump_json().encode()) for part in parts) <= _MAX_PREVIEW_BYTES

    def show_preview(self, work: WorkRecord, fence: int, artifact: str, url: str, kept: Collection[str]) -> None:
        """Adds a preview that is ready. It is confirmed like a switch, and then replaces those not in `kept`."""
        if work.outcome:
            return
        self.check_fence(fence)
        old_previews = [name for name in self.previews if name != work.slug and name not in kept]
        work.pending_switch = PendingSwitch(
            time=time.time(), old_release="", old_slug="", old_released=[], old_previews=old_previews
        )
        self.previews[work.slug] = Preview(work=work.name, artifact=artifact)
        work.outcome = WorkOutcome(url=url)

    def remove_previews(self, work: WorkRecord, fence: int, kept: Collection[str]) -> None:
        if not work.outcome:
            self.check_fence(fence)
            self._drop_previews([name for name in self.previews if name not in kept])
            work.succeed([])

    def _drop_previews(self, names: Collection[str]) -> None:
        self._drop_unused([self.previews.pop(name).artifact for name in names if name in self.previews])

    def _drop_unused(self, artifacts: Collection[str]) -> None:
        """Drops those of these artifacts that neither a rollback nor a preview needs."""
        for name in set(artifacts) - {*self.released, *self._previewed()}:
            self.artifacts.pop(name, None)

    def _previewed(self) -> list[str]:
        return [preview.artifact for preview in self.previews.values()]

    def expect_domains(self, work: WorkRecord, hosts: Collection[str]) -> None:
        """Keeps the Ingresses that `work` is about to make from being collected."""
        if hosts and not work.outcome:
            work.ingresses = [domain_route_name(host) for host in hosts]
            self.expect_ingress(work)

    def set_domains(self, work: WorkRecord, fence: int, hosts: Collection[str], notes: list[str]) -> None:
        """Completes a change of the custom domains, whose Ingresses must exist by now."""
        if not work.outcome:
            self.check_fence(fence)
            self.domains, work.ingresses = sorted(hosts), []
            work.succeed(notes)

    def suspend(self, work: WorkRecord, fence: int) -> None:
        """Moves traffic to the neutral page. Only a caller with the current fence may do so."""
        if work.outcome:
            return
        self.check_fence(fence)
        self._drop_previews(list(self.previews))
        if not self.live:
            self.suspended_offline = True
            work.succeed([])
            return
        # `old_release` is left empty, so that the app's pods are deleted at once and get no time to drain.
        work.pending_switch = PendingSwitch(time=time.time(), old_release="", old_slug="", old_released=self.released)
        self.live, self.draining, work.slug = work.name, {}, self.slug
        work.outcome = WorkOutcome(retained=self.released)

    def confirm_suspension(self, work: WorkRecord, note: str) -> None:
        if work.pending_switch:
            self._make_final(work, note)

    def is_suspended(self) -> bool:
        """A live app's state is read from `live`, because an earlier version drops the fields that it does not know."""
        return self.live.startswith(f"{SUSPENSION_PREFIX}-") if self.live else self.suspended_offline

    def expect_ingress(self, work: WorkRecord) -> None:
        """Gives the Service a cluster IP before a release makes its Ingress.

        ingress-nginx goes on routing to an external name once it has seen an Ingress for an ExternalName Service.
        """
        self.may_have_ingress = self.may_have_ingress or not work.outcome

    def can_free_address(self) -> bool:
        """Returns whether the Service has a cluster IP although the app has no route and no unfinished work."""
        is_routed = bool(self.live or self.domains)
        return self.may_have_ingress and not is_routed and all(work.outcome for work in self.all_work())

    def free_address(self) -> None:
        """Gives up the Service's cluster IP, unless the app needs it again. Call it once the app has no Ingress."""
        if self.can_free_address():
            self.may_have_ingress = False

    def go_offline(self, work: WorkRecord, fence: int) -> None:
        """Completes a removal. Only a caller with the current fence may do so."""
        if not work.outcome:
            self._clear(fence)
            work.outcome = WorkOutcome()

    def forget_all_but(self, work: WorkRecord, fence: int, deployment_id: str) -> None:
        """Begins a purge: the app goes offline, and all other work is dropped. The purge itself stays unfinished."""
        if not work.outcome:
            self._clear(fence)
            self.deployments = {deployment_id: DeploymentSteps(steps={"remove": work})}

    def _clear(self, fence: int) -> None:
        self.check_fence(fence)
        # A live app has an Ingress, but a record that an earlier version wrote lacks this flag.
        self.may_have_ingress = self.may_have_ingress or bool(self.live)
        self.live, self.slug, self.draining, self.artifacts, self.released = "", "", {}, {}, []
        self.suspended_offline, self.cached_build, self.previews, self.domains = False, "", {}, []

    def last_build(self) -> str:
        """Returns the name of the latest successful build that was not a preview's, or an empty string.

        An earlier version does not store `cached_build`. In its records, that build's artifact comes last.
        """
        builds = (name for name, artifact in reversed(self.artifacts.items()) if not artifact.from_preview)
        return self.cached_build or next(builds, "")

    def all_work(self) -> list[WorkRecord]:
        return [work for deployment in self.deployments.values() for work in deployment.all_work()]

    def work(self, deployment_id: str, step: Step) -> WorkRecord:
        """Returns the work for this step. Work that has been dropped from the record is reported as stopped."""
        if deployment_id in self.deployments and step in self.deployments[deployment_id].steps:
            return self.deployments[deployment_id].steps[step]
        forgotten = WorkRecord(name=work_name(step, self.project_id, deployment_id))
        self._stop([forgotten])
        return forgotten

    def wanted(self, now: float) -> set[str]:
        """Returns the names of the Kubernetes Jobs, Deployments and Ingresses that should exist."""
        running = [work for work in self.all_work() if not work.outcome]
        latest = [work for deployment in list(self.deployments.values())[-1:] for work in deployment.all_work()]
        switches = [work.pending_switch for work in self.all_work() if work.pending_switch]
        return {
            *(name for switch in switches for name in (switch.old_release, route_name(switch.old_slug))),
            *(work.name for work in running),
            *(work.name for work in latest if work.outcome and work.outcome.has_log),
            *(name for name, until in self.draining.items() if until > now),
            *(route_name(slug) for slug in (self.slug, *(work.slug for work in running))),
            self.live,
            *(work.release_step.name for work in running if work.release_step),
            *(work.release_step.name for work in latest if work.release_step and work.release_step.end_time),
            *(name for work in running for name in work.ingresses),
            *map(domain_route_name, self.domains),
            *map(route_name, self.previews),
            *(preview.work for preview in self.previews.values()),
        }

    def aborted_work(self) -> set[str]:
        """Returns the names of the work that has failed or was stopped, but whose pods may still be running."""
        failed = [
            work for work in self.all_work() if work.outcome and work.outcome.failure_kind and not work.outcome.has_log
        ]
        release_steps = [work.release_step for work in failed if work.release_step]
        return {work.name for work in failed} | {step.name for step in release_steps if not step.end_time}

    def _stop(self, works: list[WorkRecord]) -> None:
        """Fails unfinished work. A release that has already switched succeeds, since visitors may have seen it."""
        for work in works:
            if switch := work.pending_switch:
                if switch.old_release in self.draining:
                    # Visitors may still get the old release, so its time to drain is counted from now.
                    self.draining[switch.old_release] += time.time() - switch.time
                self._make_final(work, "The traffic had been moved already. It was not confirmed that it arrives.")
            work.stop()
