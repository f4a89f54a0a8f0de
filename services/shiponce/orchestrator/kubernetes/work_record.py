"""The parts of an app's record that describe one piece of work. This module does no I/O.

The field names of these models are stored in the cluster, so they must not be renamed.
"""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from shiponce.orchestrator import messages
from shiponce.orchestrator.failures import Failed, PlatformFailed, ReleaseLost, ReleaseStepCutOff

# The step "release" also stands for serving a preview. The step "remove" also stands for suspending, purging, setting
# domains and removing previews. They have no names of their own, because an earlier version cannot read any other name.
Step = Literal["build", "release", "remove"]
PREVIEW_PREFIX = "preview"  # The name of the work that serves a preview, and so of its Deployment, starts with this.
CUT_OFF_ADVICE = (
    "It may be half done, and is not run again. Have a person check the app's data before the next attempt."
)


class WorkOutcome(BaseModel):
    """How a build, release or removal ended."""

    failure_kind: int = 0  # A FailureKind, or zero for success.
    message: str = ""
    release_lost: bool = False  # True if a release failed because its artifact is no longer kept.
    release_step_cut_off: bool = False
    url: str = ""
    retained: list[str] = []  # After a release, the artifacts that are kept for rollbacks, the live one first.
    has_log: bool = False  # True if a build's pod ended by itself. That pod is kept so that its log can be read.


class PendingSwitch(BaseModel):
    """A switch that visitors may not see yet. What it replaced is kept meanwhile, so that it can be undone."""

    time: float  # The Unix time of the switch. The fields below hold the record's `live`, `slug` and `released` before.
    old_release: str
    old_slug: str
    old_released: list[str]
    old_previews: list[str] = []  # If the work serves a preview, those that are removed once visitors get it.


class ReleaseStepRecord(BaseModel):
    """The stored state of the Kubernetes Job that runs an app's release step."""

    name: str
    uid: str = ""  # It is stored before the Job may run, so the step may have begun if this is set.
    end_time: str = ""  # When it was recorded that the command exited by itself. The Job is then kept for its log.
    notes_before_output: int | None = None  # Set when the step is over, so that every caller gets the same log.


class WorkRecord(BaseModel):
    """The stored state of one build, release or removal. It is unfinished until it has an outcome."""

    name: str  # The name of its Kubernetes Job or Deployment. For a build, this is also the artifact's name.
    slug: str = ""  # The app's slug, or the preview's name if this work serves a preview.
    uid: str = ""  # That object's uid. It is stored before the object may run, so that the work never runs twice.
    notes: list[str] = []  # The log lines that the platform wrote, as opposed to the build's output.
    outcome: WorkOutcome | None = None
    pending_switch: PendingSwitch | None = None  # While a release has this, its outcome is not final.
    release_step: ReleaseStepRecord | None = None
    ingresses: list[str] = []  # The names of the custom domains' Ingresses that this work makes.

    @property
    def is_preview(self) -> bool:
        """Returns whether this work serves a preview, in which case `slug` is the preview's name."""
        return self.name.startswith(f"{PREVIEW_PREFIX}-")

    @property
    def awaits_release_step(self) -> bool:
        return bool(self.release_step and not self.release_step.end_time and not self.outcome)

    def set_uid_once(self, uid: str) -> None:
        self.uid = self.uid or uid

    def note(self, text: str) -> None:
        """Adds a log line, unless another caller has added it already or the work has ended."""
        if (self.pending_switch or not self.outcome) and text not in self.notes:
            self.notes.append(text)

    def succeed(self, notes: list[str]) -> None:
        """Records a success with its last log lines, unless the work already has an outcome."""
        if not self.outcome:
            self.notes += notes
            self.outcome = WorkOutcome()

    def fail(self, error: Failed, has_log: bool = False) -> None:
        """Records a failure, unless the work already has an outcome.

        Failed work loses its Job, so any failure cuts off a release step that has been allowed to run and has not
        ended. That holds even if its pod was last seen waiting, because the pod may start before it is deleted.
        """
        message, is_cut_off = str(error), isinstance(error, ReleaseStepCutOff)
        if self.awaits_release_step and self.release_step:
            self.release_step.notes_before_output = len(self.notes)
            if self.release_step.uid and not is_cut_off:
                message, is_cut_off = f"{message} The release step may have begun. {CUT_OFF_ADVICE}", True
        self.outcome = self.outcome or WorkOutcome(
            failure_kind=error.kind,
            message=message,
            release_lost=isinstance(error, ReleaseLost),
            release_step_cut_off=is_cut_off,
            has_log=has_log,
        )

    def stop(self) -> None:
        """Fails the work if it is unfinished. A release step that may be running is reported as cut off."""
        if self.awaits_release_step and self.release_step and self.release_step.uid:
            self.fail(ReleaseStepCutOff(f"This deployment was stopped during its release step. {CUT_OFF_ADVICE}"))
        else:
            self.fail(PlatformFailed(messages.STOPPED))

    def allow_release_step(self, uid: str) -> None:
        """Chooses the one Job that may run the release step."""
        if self.awaits_release_step and self.release_step:
            self.release_step.uid = self.release_step.uid or uid

    def end_release_step(self, error: Failed | None) -> None:
        """Records that the step's command has exited. Without an error, the release may start."""
        if self.awaits_release_step and self.release_step:
            self.release_step.end_time = datetime.now(UTC).isoformat()
            self.release_step.notes_before_output = len(self.notes)
            if error:
                self.fail(error)
            else:
                self.note("The release step succeeded.")


class DeploymentSteps(BaseModel):
    """The work of one shiponce deployment. Once it is `stopped`, no further step of it may start."""

    stopped: bool = False
    steps: dict[Step, WorkRecord] = {}

    def all_work(self) -> list[WorkRecord]:
        return list(self.steps.values())
