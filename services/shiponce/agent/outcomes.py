"""Says what a deployment means for the agent.

A deployment's own state is not enough for that. One that succeeded may have been rolled back since, and one that
failed may be another caller's.
"""

from contextlib import suppress

from shiponce.agent.answers import Answer, describe_deployment
from shiponce.agent.history import SIDE_OPERATIONS, changes_what_is_live, get_history
from shiponce.agent.memory import Change, Memory
from shiponce.agent.release_steps import ask_a_person
from shiponce.client import (
    TERMINAL_STATES,
    Action,
    AsyncClient,
    Deployment,
    NextAction,
    NotFound,
    Preview,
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
    "preview": NextAction(
        Action.RETRY, "This deployment does not have your last change. Call preview again to get a preview of that."
    ),
    "promote": NextAction(
        Action.STOP,
        "As far as is known, your promote did not happen: the call failed, or another change ran. If the user still "
        "wants it, check `previews`, and call promote again.",
    ),
    "upload": NextAction(
        Action.FIX_REQUEST,
        "This deployment does not have your last change, because that call was too large. Call the same tool with "
        "fewer bytes, or with the digest of an uploaded archive.",
    ),
}
_SIDE_SUCCESSES: dict[int, str] = {
    pb.OPERATION_REMOVE_PREVIEW: "A preview was removed. The live release is unchanged.",
    pb.OPERATION_ADD_DOMAIN: "The domain was added. `domains` lists any DNS records that it still needs.",
    pb.OPERATION_REMOVE_DOMAIN: "The domain was removed. The live release is unchanged.",
    pb.OPERATION_IMPORT_DATA: "The app's data was replaced. The live release is unchanged.",
}


async def describe(client: AsyncClient, deployment: Deployment, memory: Memory) -> Answer:
    """For a deployment that has ended, the advice is the first of these that applies:

    1. A release step was cut off that the agent must not run again, so it must ask a person.
    2. The app has since been deleted or suspended.
    3. The deployment does not have the agent's last change.
    4. Whatever the deployment's own end calls for.

    If the deployment kept a side tool's change from starting, the advice then adds that the tool must be called again.
    It does not while the live data may be half migrated, or the app is offline.
    """
    answer = describe_deployment(deployment)
    if memory.missing_change:
        answer.same_inputs = False
    if deployment.state not in TERMINAL_STATES:
        return answer

    if _is_stopped_by_cut_off(deployment, memory):
        answer.next_action = ask_a_person(deployment)
        if deployment.operation != pb.OPERATION_PREVIEW:
            return answer
    else:
        await _describe_end(client, answer, deployment, memory)
        if answer.next_action in (_APP_WAS_DELETED, _APP_IS_OFFLINE):
            return answer
        await _correct_if_not_own_change(client, answer, deployment, memory)

    if memory.refused_tool and memory.refused_tool[1] == deployment.id:
        answer.next_action = _adding_refused_tool(answer.next_action, memory.refused_tool[0])
    return answer


def _is_stopped_by_cut_off(deployment: Deployment, memory: Memory) -> bool:
    """A preview's step never touches the live data, so it stops only an agent that may be waiting for a preview."""
    may_want_it = not memory.knows_last_change or memory.own_id == deployment.id or memory.missing_change == "preview"
    return deployment.failure.release_step_cut_off and (deployment.operation != pb.OPERATION_PREVIEW or may_want_it)


async def _describe_end(client: AsyncClient, answer: Answer, deployment: Deployment, memory: Memory) -> None:
    """Sets the advice that the deployment's own end calls for. If no branch applies, the SDK's advice is right."""
    succeeded = deployment.state == pb.DEPLOYMENT_STATE_SUCCEEDED
    if deployment.operation in SIDE_OPERATIONS:
        if succeeded:
            answer.next_action = NextAction(Action.DONE, _SIDE_SUCCESSES[deployment.operation])
    elif succeeded and deployment.operation == pb.OPERATION_PREVIEW:
        await _describe_preview(client, answer, deployment, memory)
    elif succeeded:
        await _describe_success(client, answer, deployment, await get_app(client, deployment.project_id), memory)
    elif deployment.state == pb.DEPLOYMENT_STATE_FAILED and not deployment.replaced_by:
        advice = await _advice_on_failure(client, deployment) or answer.next_action
        answer.next_action = advice if memory.knows_last_change else _advice_if_owner_is_unknown(deployment, advice)


async def _correct_if_not_own_change(
    client: AsyncClient, answer: Answer, deployment: Deployment, memory: Memory
) -> None:
    is_side_operation = deployment.operation in SIDE_OPERATIONS
    if is_side_operation and deployment.id == memory.own_side_id:
        answer.same_inputs = None  # It is the agent's own, even if its last publish is missing.
    elif memory.missing_change:
        answer.next_action = OPERATOR_STEPPED_IN if deployment.forced else _SEND_AGAIN[memory.missing_change]
    elif is_side_operation and deployment.state != pb.DEPLOYMENT_STATE_SUCCEEDED:
        sentence = (
            f"The {_name(deployment)} did not succeed, but it may not be yours. Do not edit files. Tell the user."
        )
        answer.next_action = NextAction(Action.STOP, sentence)
    elif not is_side_operation and (advice := await _advice_if_another_callers(client, deployment, memory)):
        answer.same_inputs = False
        answer.next_action = advice


def _adding_refused_tool(advice: NextAction, tool: str) -> NextAction:
    sentence = f"{advice.sentence} Your call of `{tool}` changed nothing, because this was running: call it again."
    return NextAction(Action.RETRY if advice.action == Action.DONE else advice.action, sentence)


async def get_app(client: AsyncClient, project_id: str) -> App | None:
    """Returns None if the app was never published, or has been deleted."""
    with suppress(NotFound):
        return await client.get_app(project_id)
    return None


async def get_preview(client: AsyncClient, deployment: Deployment) -> Preview | None:
    """Returns None unless the deployment is a preview that is still being served."""
    with suppress(NotFound):
        served = await client.list_previews(deployment.project_id)
        return next((each for each in served if each.deployment.id == deployment.id), None)
    return None


async def _describe_preview(client: AsyncClient, answer: Answer, deployment: Deployment, memory: Memory) -> None:
    preview = await get_preview(client, deployment)
    if preview is None:
        answer.status = "superseded"
        sentence = "The preview has since expired or been removed. Make a new one only if it is still wanted."
        answer.next_action = NextAction(Action.STOP, sentence)
        return
    answer.preview_url = deployment.url
    if preview.promoted:
        answer.next_action = NextAction(Action.DONE, "The preview has been promoted, so the live app has its build.")
        return
    answer.status = "preview_ready"
    sentences = ["The preview is served at preview_url. It is NOT live: the app's visitors do not see it."]
    if preview.published_since:
        sentences.append("Another release has gone live since, which promoting this one would replace.")
    if not memory.own_id:
        sentences.append("It may not have your changes: if you have any, call preview, which is safe to repeat.")
    answer.next_action = NextAction(Action.DONE, " ".join(sentences))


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
        answer.next_action = await _advice_on_live(client, deployment, app, memory)
        return

    answer.status = "superseded"
    answer.url = None
    if live.id == memory.own_id:
        answer.next_action = NextAction(Action.DONE, f"It succeeded, and your own {_name(live)} has since replaced it.")
    else:
        sentence = f"It succeeded, but is no longer live: the {_name(live)} has replaced it. {_DO_NOT_UNDO}"
        answer.next_action = NextAction(Action.STOP, sentence)


async def _advice_on_live(client: AsyncClient, deployment: Deployment, app: App, memory: Memory) -> NextAction:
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
        sentences.append(
            "It may not have your changes: if you have any, call publish or preview. Both are safe to repeat."
        )
    if app.running_deployment_id and changes_what_is_live(await client.get_deployment(app.running_deployment_id)):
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
    if deployment.operation in (pb.OPERATION_PUBLISH, pb.OPERATION_PREVIEW, pb.OPERATION_PROMOTE):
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
        "because of it: call publish or preview if you have changes of your own, and otherwise tell the user. "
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
    neither_is_a_preview = pb.OPERATION_PREVIEW not in (own.operation, deployment.operation)
    if neither_is_a_preview and own.state == deployment.state == pb.DEPLOYMENT_STATE_SUCCEEDED:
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
    if later.operation == pb.OPERATION_PREVIEW:
        return earlier.operation == pb.OPERATION_PREVIEW  # A preview never carries a change to the live app.
    if later.operation == earlier.operation == pb.OPERATION_PUBLISH:
        return True  # A later publish has every earlier change to the variables.
    if not later.variables_changed and not earlier.variables_changed:
        return True  # Both use the app's current variables.
    # Two deployments that both differ from the current variables may also differ from each other.
    return await _release_id(client, later) == await _release_id(client, earlier)


async def _release_id(client: AsyncClient, deployment: Deployment) -> str:
    """Returns the id of the deployment that built the release, through any rollbacks, renames and promotes."""
    with suppress(NotFound):  # Retention may have removed a deployment. Its id is then the oldest that is known.
        while deployment.restored_deployment_id:
            deployment = await client.get_deployment(deployment.restored_deployment_id)
    return deployment.restored_deployment_id or deployment.id


def _name(deployment: Deployment) -> str:
    return f"{operation_name(deployment.operation)} {deployment.id}"
