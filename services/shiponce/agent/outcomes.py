"""Says what a deployment means for the agent.

A deployment's own state is not enough for that. One that succeeded may have been rolled back since, and one that
failed may be another caller's.
"""

from contextlib import suppress

from shiponce.agent.answers import Answer, describe_deployment
from shiponce.agent.memory import Change, Memory
from shiponce.client import (
    TERMINAL_STATES,
    Action,
    AsyncClient,
    Deployment,
    NextAction,
    NotFound,
    operation_name,
    same_files,
)
from shiponce.client.advice import OPERATOR_STEPPED_IN
from shiponce.v1 import deployment_pb2 as pb
from shiponce.v1.publish_pb2 import App

# After this many platform failures in a row, the agent is no longer told to try again.
MAX_PLATFORM_FAILURES = 3

_DO_NOT_UNDO = "Someone may have meant that, so tell the user, and publish again only if it is still wanted."
_APP_WAS_DELETED = NextAction(Action.STOP, f"The app was deleted, and is offline. {_DO_NOT_UNDO}")
_APP_IS_OFFLINE = NextAction(Action.STOP, "The app is suspended, or offline after a suspension. Tell the user.")
_SEND_AGAIN: dict[Change, NextAction] = {
    "publish": NextAction(
        Action.PUBLISH_AGAIN, "This deployment does not have your last change. Call publish again to deploy that."
    ),
    "rollback": NextAction(
        Action.STOP,
        "As far as is known, your rollback did not happen: the call failed, or another change ran. If you still want "
        "to go back, call rollback with a deployment from the history that `status` gives.",
    ),
}


async def describe(client: AsyncClient, deployment: Deployment, memory: Memory) -> Answer:
    answer = describe_deployment(deployment)
    if memory.missing_change:
        answer.same_inputs = False
    if deployment.state not in TERMINAL_STATES:
        return answer

    if deployment.state == pb.DEPLOYMENT_STATE_SUCCEEDED:
        app = await get_app(client, deployment.project_id)
        await _describe_success(client, answer, deployment, app, memory)
        if answer.next_action in (_APP_WAS_DELETED, _APP_IS_OFFLINE):
            return answer
    elif deployment.state == pb.DEPLOYMENT_STATE_FAILED and not deployment.replaced_by:
        answer.next_action = await _advice_on_failure(client, deployment) or answer.next_action
        if not memory.knows_last_change:
            answer.next_action = _advice_if_owner_is_unknown(deployment, answer.next_action)

    if memory.missing_change:
        answer.next_action = OPERATOR_STEPPED_IN if deployment.forced else _SEND_AGAIN[memory.missing_change]
    elif advice := await _advice_if_another_callers(client, deployment, memory):
        answer.same_inputs = False
        answer.next_action = advice
    return answer


async def get_app(client: AsyncClient, project_id: str) -> App | None:
    """Returns None if the app was never published, or has been deleted."""
    with suppress(NotFound):
        return await client.get_app(project_id)
    return None


async def get_history(client: AsyncClient, project_id: str, count: int) -> list[Deployment]:
    """Returns the newest deployments, newest first."""
    with suppress(NotFound):
        return list((await client.list_deployments(project_id, page_size=count)).deployments)
    return []


async def _describe_success(
    client: AsyncClient, answer: Answer, deployment: Deployment, app: App | None, memory: Memory
) -> None:
    """Corrects the answer by what is live now."""
    is_suspended = app is not None and (app.offline or app.HasField("suspension"))
    if app is None or is_suspended or not app.live_deployment_id:
        answer.next_action = _APP_IS_OFFLINE if is_suspended else _APP_WAS_DELETED
        answer.url = None
        if deployment.operation not in (pb.OPERATION_DELETE, pb.OPERATION_SUSPEND):
            answer.status = "superseded"
        return

    live = (
        deployment if app.live_deployment_id == deployment.id else await client.get_deployment(app.live_deployment_id)
    )
    answer.live_deployment_id = live.id
    if await _still_serves_change(client, live, deployment):
        answer.url = app.url  # A rename may have changed it.
        answer.next_action = _advice_on_live(deployment, app, memory)
        return

    answer.status = "superseded"
    answer.url = None
    if live.id == memory.own_id:
        answer.next_action = NextAction(Action.DONE, f"It succeeded, and your own {_name(live)} has since replaced it.")
    else:
        sentence = f"It succeeded, but is no longer live: the {_name(live)} has replaced it. {_DO_NOT_UNDO}"
        answer.next_action = NextAction(Action.STOP, sentence)


def _advice_on_live(deployment: Deployment, app: App, memory: Memory) -> NextAction:
    is_publish = deployment.operation == pb.OPERATION_PUBLISH
    if deployment.variables_changed and is_publish and memory.has_set_variables:
        return NextAction(
            Action.PUBLISH_AGAIN, "It is live, but with the older variables. Publish again to apply them."
        )
    sentences = ["It succeeded, and is live."]
    if deployment.operation == pb.OPERATION_ROLLBACK:
        sentences.append("It is a rollback, so the changes made after that release are not live.")
    if deployment.variables_changed:
        sentences.append("The app's variables now differ from those that it uses. The next publish applies them.")
    if not memory.own_id:
        sentences.append("It may not have your changes: if you have any, call publish, which is safe to repeat.")
    if app.running_deployment_id:
        sentences.append(f"Deployment {app.running_deployment_id} is in progress, and may replace it.")
    return NextAction(Action.DONE, " ".join(sentences))


async def _advice_on_failure(client: AsyncClient, deployment: Deployment) -> NextAction | None:
    """Returns None where the SDK's own advice is right."""
    if deployment.failure.kind == pb.FAILURE_KIND_PLATFORM:
        recent = await get_history(client, deployment.project_id, MAX_PLATFORM_FAILURES)
        if sum(each.failure.kind == pb.FAILURE_KIND_PLATFORM for each in recent) == MAX_PLATFORM_FAILURES:
            sentence = "The platform keeps failing. Do not edit files and do not retry. Report it to whoever runs it."
            return NextAction(Action.STOP, sentence)
        if deployment.operation == pb.OPERATION_ROLLBACK:
            return None
    if deployment.operation == pb.OPERATION_PUBLISH:
        return None
    sentence = f"The {_name(deployment)} failed. It did not use your files, so do not edit them. Tell the user."
    return NextAction(Action.STOP, sentence)


def _advice_if_owner_is_unknown(failed: Deployment, advice_for_owner: NextAction) -> NextAction:
    """An agent that acted on another caller's failure would edit files that are not at fault, or repeat its change."""
    if advice_for_owner.action == Action.STOP:
        return advice_for_owner
    return NextAction(
        Action.STOP,
        f"The {_name(failed)} failed, but it may not be yours. Unless you started it, do not edit files or retry "
        "because of it: call publish if you have changes of your own, and otherwise tell the user. "
        f"If you did start it, this applies: {advice_for_owner.sentence}",
    )


async def _advice_if_another_callers(client: AsyncClient, deployment: Deployment, memory: Memory) -> NextAction | None:
    """Returns None unless the deployment came after the agent's own, and does something else."""
    if memory.own_id in ("", deployment.id):
        return None
    try:
        own = await client.get_deployment(memory.own_id)
    except NotFound:  # Retention has removed it.
        return None
    if deployment.create_time.ToNanoseconds() < own.create_time.ToNanoseconds():
        return None
    if await _still_serves_change(client, deployment, own):
        return None
    if own.state == deployment.state == pb.DEPLOYMENT_STATE_SUCCEEDED:
        sentence = f"This {_name(deployment)} is not yours, and it replaced your change, {own.id}. {_DO_NOT_UNDO}"
        return NextAction(Action.STOP, sentence)
    sentence = f"This {_name(deployment)} is not yours. To learn what became of your change, call wait with {own.id}."
    return NextAction(Action.WAIT, sentence)


async def _still_serves_change(client: AsyncClient, later: Deployment, earlier: Deployment) -> bool:
    """Whether `later` keeps what `earlier` put online, as a rename or a second publish of the same files does."""
    if later.id == earlier.id:
        return True
    if pb.OPERATION_DELETE in (later.operation, earlier.operation) or not same_files(later, earlier):
        return False
    if later.operation == earlier.operation == pb.OPERATION_PUBLISH:
        return True  # A later publish has every earlier change to the variables.
    if not later.variables_changed and not earlier.variables_changed:
        return True  # Both use the app's current variables.
    # Two deployments that both differ from the current variables may also differ from each other.
    return await _release_id(client, later) == await _release_id(client, earlier)


async def _release_id(client: AsyncClient, deployment: Deployment) -> str:
    """Returns the id of the publish whose release the deployment serves, through any rollbacks and renames."""
    with suppress(NotFound):  # Retention may have removed a deployment. Its id is then the oldest that is known.
        while deployment.restored_deployment_id:
            deployment = await client.get_deployment(deployment.restored_deployment_id)
    return deployment.restored_deployment_id or deployment.id


def _name(deployment: Deployment) -> str:
    return f"{operation_name(deployment.operation)} {deployment.id}"
