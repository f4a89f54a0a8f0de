"""Keeps an agent from running a release step again after it was cut off, until a person has checked the data.

It reads the app's history, so it holds whoever started that deployment, and after this process has restarted.
"""

from functools import partial

from shiponce.agent.answers import Answer, describe_deployment
from shiponce.agent.history import find_newest
from shiponce.client import Action, AsyncClient, Deployment, NextAction, next_action
from shiponce.v1 import deployment_pb2 as pb


async def refusal_after_cut_off(
    client: AsyncClient, project_id: str, checked_id: str, *, is_preview: bool
) -> Answer | None:
    """Returns None if the step may run. `checked_id` names the deployment after which a person has checked the data.

    A preview has data of its own, so the steps of previews and those of the live app are judged apart.
    """
    operations = (pb.OPERATION_PREVIEW,) if is_preview else (pb.OPERATION_PUBLISH, pb.OPERATION_PROMOTE)
    last = await find_newest(client, project_id, partial(_shows_how_the_step_last_ended, operations))
    if not last.failure.release_step_cut_off or checked_id == last.id:
        return None
    answer = describe_deployment(last)
    answer.status, answer.message = "error", f"Nothing was deployed, because the release step of {last.id} was cut off."
    answer.next_action = ask_a_person(last)
    return answer


def ask_a_person(cut_off: Deployment) -> NextAction:
    how_to_go_on = f'Only once a person has told you to go on, call again with person_checked="{cut_off.id}".'
    return NextAction(Action.STOP, f"{next_action(cut_off).sentence} {how_to_go_on}")


def _shows_how_the_step_last_ended(operations: tuple[int, ...], deployment: Deployment) -> bool:
    """Any other failure may have come before the step, and so leaves an earlier cut-off as it was."""
    if deployment.state == pb.DEPLOYMENT_STATE_SUCCEEDED:
        return deployment.operation in (*operations, pb.OPERATION_DELETE)
    return deployment.operation in operations and deployment.failure.release_step_cut_off
