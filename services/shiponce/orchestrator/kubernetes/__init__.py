"""The `kubernetes` back end. It keeps all state in the cluster, so any replica can serve any call.

Start with `record.py`, which has the rules, and `record_store.py`, which has the one write that applies them. Then
follow a call from `backend.py` into `build.py` or `release.py`. `builder/` is the program that runs in a build's pod.
`release_step.py`, `preview_manifests.py` and `domains.py` each add one feature that an app need not use.

docs/glossary.md defines fence, slug, artifact and cursor. This package adds these terms:

work          One build, release or removal. Serving a preview counts as a release, and all work that has no
              artifact, such as a suspension or a change of domains, as a removal.
record        Everything that is stored about one app, as JSON in an annotation on its Service.
switch        The write that makes the Service select a new release's pods.
note          A log line that the orchestrator writes. It is stored in the record, unlike a build's output.
attachment    One gRPC call's handle on a piece of work, through which it reads and advances that work.
collect       To delete the objects or images that an app no longer needs. A sweep checks every app for them.

A capitalized Job or Deployment is the Kubernetes object. A lower-case deployment is shiponce's: one publish, rollback,
delete or other operation.
"""
