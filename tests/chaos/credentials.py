"""The checkers for keys and for the audit log."""

from collections import defaultdict
from math import inf

from tests.chaos.history import Revocation

# How long after a revoke has returned a replica may still accept the key.
REVOKE_SECONDS = 5
_NEVER = Revocation(inf, inf)


def revoked_keys(history):
    """A key works until someone revokes it, and nowhere once the time for that to take effect is over."""
    for call in late_calls(history):
        if call.answer not in ("unauthenticated", "unknown"):
            seconds = _since_revoke(history, call.credential, call.began)
            yield f"{call.id} began {seconds:.1f} s after {call.credential} was revoked, and was {call.answer}"
    for one in history.deployments.values():
        if (seconds := _since_revoke(history, one.credential, one.events[0].time)) > REVOKE_SECONDS:
            yield f"{one.id} was started {seconds:.1f} s after {one.credential} was revoked"
    for call in history.calls:
        if call.answer == "unauthenticated" and call.ended < history.revocations.get(call.credential, _NEVER).began:
            yield f"{call.id} was told that {call.credential} is not valid, and nobody had revoked it"


def late_calls(history):
    """The calls that began when every replica had to refuse their key."""
    return [call for call in history.calls if _since_revoke(history, call.credential, call.began) > REVOKE_SECONDS]


def _since_revoke(history, credential, time):
    return time - history.revocations.get(credential, _NEVER).ended


def audited(history):
    """Each deployment has one entry, from the transaction that admitted it, with the credential that its call used."""
    calls, forced = {call.id: call for call in history.calls}, history.forced_ids()
    entries = defaultdict(list)
    for entry in history.audit:
        entries[entry.deployment].append(entry)
    for name in sorted(entries.keys() - history.deployments.keys()):
        yield f"the audit log names {name}, which was never admitted"
    for one in history.deployments.values():
        credential = calls[one.requested_by].credential
        if one.credential != credential:
            yield f"{one.id} records the credential {one.credential}, and its call used {credential}"
        if len(entries[one.id]) != 1:
            yield f"{one.id} has {len(entries[one.id])} audit entries"
            continue
        action = "force_rollback" if one.operation == "ROLLBACK" and one.id in forced else one.operation.lower()
        # A row's time is that of its transaction.
        expected = (one.id, one.project, action, credential, one.events[0].time)
        if (entry := tuple(entries[one.id][0])) != expected:
            yield f"the audit entry of {one.id} is {entry}, and should be {expected}"
