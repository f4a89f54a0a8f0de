"""The tools that list and remove previews, and those for domains and data. None of them changes the live release."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shiponce.agent.answers import Answer, DataEntry, describe_deployment, domain_entry, preview_entry
from shiponce.agent.memory import SideTool
from shiponce.agent.tools import Tools
from shiponce.client import Action, InvalidArgument, NextAction, NotFound, Result, Source, Started, next_action

_DOMAINS_ADVICE = NextAction(
    Action.DONE,
    "Tell the user of any needed_records: only a domain's owner can create them. An unverified domain is not served "
    "until it is added again.",
)


async def previews(tools: Tools, remove: str) -> Answer:
    if remove:
        result = await tools.client.remove_preview(tools.project_id, remove, requested_by="agent")
        return _answer_for_result(tools, "previews", result)
    found = []
    with suppress(NotFound):  # The app was never published or previewed.
        found = await tools.client.list_previews(tools.project_id)
    advice = NextAction(Action.DONE, "A preview is not live, unless it is marked as promoted.")
    return Answer(status="ok", next_action=advice, previews=list(map(preview_entry, found)))


async def domains(tools: Tools, add: str, remove: str) -> Answer:
    if add and remove:
        raise InvalidArgument("Nothing was done. Give `add` or `remove`, not both.")
    if add or remove:
        change = tools.client.add_domain if add else tools.client.remove_domain
        if result := await change(tools.project_id, add or remove, requested_by="agent"):
            return _answer_for_result(tools, "domains", result)
    found = await tools.client.list_domains(tools.project_id)
    return Answer(status="ok", next_action=_DOMAINS_ADVICE, domains=list(map(domain_entry, found)))


async def describe_data(tools: Tools) -> Answer:
    found = await tools.client.get_data(tools.project_id)
    if not found.HasField("current"):
        sentence = (
            'The app has no data folder. Its files are lost at each publish, unless shiponce.toml has data = "…".'
        )
        return Answer(status="ok", next_action=NextAction(Action.DONE, sentence))
    advice = NextAction(Action.DONE, "This data outlives publishes and rollbacks. A preview has a scratch folder.")
    return Answer(status="ok", next_action=advice, data=DataEntry(size_bytes=found.current.size_bytes))


async def export_data(tools: Tools, choose_file: Callable[[], Path]) -> Answer:
    """`choose_file` runs in a thread."""
    file = await asyncio.to_thread(choose_file)
    size = await tools.client.export_data(tools.project_id, file)
    advice = NextAction(Action.DONE, "The backup is saved. It has the data of the app's users, so never publish it.")
    return Answer(status="ok", next_action=advice, data=DataEntry(size_bytes=size, file=str(file)))


async def import_data(tools: Tools, find_archive: Callable[[], Path | Source]) -> Answer:
    """`find_archive` runs in a thread. It raises if the agent has named no usable archive."""
    archive = await asyncio.to_thread(find_archive)
    result = await tools.client.import_data(tools.project_id, archive, requested_by="agent")
    return _answer_for_result(tools, "data", result)


def _answer_for_result(tools: Tools, tool: SideTool, result: Result) -> Answer:
    """It leaves the memory of the agent's last publish as it is."""
    tools.memory.awaited_id = result.deployment_id
    tools.memory.own_side_id = result.deployment_id if result.same_inputs else ""
    tools.memory.refused_tool = None if result.same_inputs else (tool, result.deployment_id)
    if isinstance(result, Started):
        answer = describe_deployment(result.deployment)
        answer.status = "started" if answer.status == "in_progress" else answer.status
        return answer
    return Answer(
        status="already_publishing",
        next_action=next_action(result),
        deployment_id=result.deployment_id,
        same_inputs=result.same_inputs,
    )
