"""The environment variables that the operator's commands receive."""

import os

from shiponce.orchestrator.disk import Job


def environment_of(job: Job, step: str) -> dict[str, str]:
    """Returns the orchestrator's environment, with its SHIPONCE_* settings replaced by the job's inputs.

    The rest is inherited because it holds the credentials that the commands need for the hosting.
    """
    inputs = {
        "STEP": step,
        "PROJECT_ID": job.project_id,
        "DEPLOYMENT_ID": job.deployment_id,
        "FENCE": str(job.fence),
        "SLUG": job.slug,
        "OLD_SLUGS": " ".join(sorted(job.old_slugs)) if step != "build" else "",
        **{f"LABEL_{key.upper()}": value for key, value in job.labels.items()},
    }
    if step == "remove":
        # A purge has no step of its own, because a script that does not know a step would do nothing and succeed.
        inputs["PURGE"] = "1" if job.is_purge else ""
    if step in ("build", "release"):
        source = job.folder / "source"
        inputs |= {
            "SOURCE_DIR": str(source) if source.is_dir() else "",
            "REFERENCE": job.source.reference,
            "NO_CACHE": "1" if job.no_cache else "",
            "ARTIFACT": job.artifact,
            "ARTIFACT_DIR": str(job.folder / "artifact"),
            "RETAINED_ARTIFACTS": " ".join(job.retained_artifacts),
            # The prefix keeps an app's PATH, LD_PRELOAD or KUBECONFIG from changing what the operator's command does.
            **{f"VAR_{name}": value for name, value in job.variables.items()},
            "VARIABLE_NAMES": " ".join(sorted(job.variables)),
        }
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("SHIPONCE_")}
    return inherited | {f"SHIPONCE_{name}": value for name, value in inputs.items()}
