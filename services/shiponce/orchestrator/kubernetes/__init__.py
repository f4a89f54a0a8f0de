"""The `kubernetes` back end. It keeps all state in the cluster, so any replica can serve any call.

Start with `record.py`, which has the rules, and `records.py`, which has the one write that applies them.
"""
