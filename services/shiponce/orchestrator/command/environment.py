"""The environment variables that the operator's commands receive."""

import os

from shiponce.orchestrator.command.app_settings import AppSettings
from shiponce.orchestrator.disk import Job
from shiponce.v1.deployment_pb2 import Operation


def environment_of(job: Job, step: str, slug: str | None = None) -> dict[str, str]:
    """Returns the orchestrator's environment, with its SHIPONCE_* settings replaced by the job's inputs.

    The rest is inherited because it holds the credentials that the commands need for the hosting.
    """
    # A step that acts on a preview is told none of the live app's names, so that it cannot point one at the preview.
    is_for_preview = job.is_preview or step == "remove_preview"
    inputs = {
        "STEP": step,
        "OPERATION": _name_of(job.operation),
        "PROJECT_ID": job.project_id,
        "DEPLOYMENT_ID": job.deployment_id,
        "FENCE": str(job.fence),
        "SLUG": job.slug if slug is None else slug,
        "OLD_SLUGS": "" if is_for_preview or step == "build" else " ".join(sorted(job.old_slugs)),
        "DOMAINS": "" if is_for_preview else " ".join(job.domains),
        "OLD_DOMAINS": "" if is_for_preview else " ".join(job.old_domains),
        **{f"LABEL_{key.upper()}": value for key, value in job.labels.items()},
    }
    if step == "remove":
        # A purge has no step of its own, because a script that does not know a step would do nothing and succeed.
        inputs["PURGE"] = "1" if job.is_purge else ""
    if step in ("build", "release", "preview"):
        inputs |= _artifact_inputs(job)
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("SHIPONCE_")}
    return inherited | {f"SHIPONCE_{name}": value for name, value in inputs.items()}


def _artifact_inputs(job: Job) -> dict[str, str]:
    source, app_settings = job.folder / "source", AppSettings.load(job.folder)
    return {
        "SOURCE_DIR": str(source) if source.is_dir() else "",
        "REFERENCE": job.source.reference,
        "NO_CACHE": "1" if job.no_cache else "",
        "ARTIFACT": job.artifact,
        "ARTIFACT_DIR": str(job.folder / "artifact"),
        "RETAINED_ARTIFACTS": " ".join(job.retained_artifacts),
        "RELEASE_STEP": app_settings.release if job.runs_release_step else "",
        "DATA_FOLDER": app_settings.data,
        # The prefix keeps an app's PATH, LD_PRELOAD or KUBECONFIG from changing what the operator's command does.
        **{f"VAR_{name}": value for name, value in job.variables.items()},
        "VARIABLE_NAMES": " ".join(sorted(job.variables)),
    }


def _name_of(operation: Operation.ValueType) -> str:
    if operation not in Operation.values():  # A newer Publish replica may know more operations.
        return "unknown"
    return Operation.Name(operation).removeprefix("OPERATION_").lower()
