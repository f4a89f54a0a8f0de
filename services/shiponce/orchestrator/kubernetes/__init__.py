"""The `kubernetes` back end. It keeps all state in the cluster, so any replica can serve any call.

Start with `record.py`, which has the rules, and `record_store.py`, which has the one write that applies them.

In this package, "work" is one build, release or removal. Kubernetes' own kinds are always written with their API
group, as `batch_v1.Job` and `apps_v1.Deployment`, to tell them from shiponce's jobs and deployments.
"""
