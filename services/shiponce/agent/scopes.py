"""Fits the list of tools, and their advice, to the agent's credential.

This needs no call, so it works while the service is down. It grants nothing: Publish checks every call.
"""

import jwt

from shiponce.agent.answers import Answer
from shiponce.client import Action, NextAction
from shiponce.client.key_format import scope_of_key

_MANAGE = ("manage", "service")
_PUBLISH = ("publish", *_MANAGE)
_PREVIEW = ("preview", *_PUBLISH)
# A tool that is not named here only reads, and every credential is offered it.
_SCOPES_BY_TOOL = {
    "preview": _PREVIEW,
    "previews": _PREVIEW,
    "cancel": _PREVIEW,
    "publish": _PUBLISH,
    "promote": _PUBLISH,
    "rollback": _PUBLISH,
    "set_variables": _MANAGE,
    "domains": _MANAGE,
    "data": _MANAGE,
}

A_PERSON_PROMOTES = NextAction(
    Action.STOP,
    "Your key can only make previews, and cannot change what is live. Call preview, and give its address to the user. "
    "A person promotes it.",
)


def scope_of(token: str) -> str:
    if scope := scope_of_key(token.strip()):
        return scope
    try:
        return str(jwt.decode(token.strip(), options={"verify_signature": False}).get("scope", "service"))
    except jwt.InvalidTokenError:
        return "service"  # It is neither a key nor a project token.


def is_offered(tool: str, scope: str) -> bool:
    return tool not in _SCOPES_BY_TOOL or scope in _SCOPES_BY_TOOL[tool]


def fit_advice(answer: Answer, scope: str) -> None:
    """Says who makes a preview live, and keeps an agent with a preview key from being told to publish."""
    advice = answer.next_action
    if answer.status == "preview_ready" and advice.action == Action.DONE:
        if is_offered("promote", scope):
            who_promotes = "Call promote with its id only if the user wants it live."
        else:
            who_promotes = "You cannot make it live: a person promotes it."
        answer.next_action = NextAction(advice.action, f"{advice.sentence} {who_promotes}")
    elif scope == "preview" and advice.action in (Action.PUBLISH_AGAIN, Action.WAIT_THEN_PUBLISH):
        answer.next_action = A_PERSON_PROMOTES
