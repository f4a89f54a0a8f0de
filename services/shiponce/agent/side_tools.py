"""The tools that list and remove previews, and those for domains and data. None of them changes the live release."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shiponce.agent import repeats
from shiponce.agent.answers import (
    Answer,
    DataEntry,
    describe_already_publishing,
    describe_deployment,
    domain_entry,
    preview_entry,
)
from shiponce.agent.history import find_newest
from shiponce.agent.memory import SideTool
from shiponce.agent.tools import Tools
from shiponce.client import Action, InvalidArgument, NextAction, NotFound, Result, Source, Started

_DOMAINS_ADVICE = NextAction(
    Action.DONE,
    "Tell the user of any needed_records: only a domain's owner can create them. An unverified domain is not served "
    "until it is added again.",
)
_ALREADY_IMPORTED = NextAction(
    Action.STOP,
    "This archive has already been imported once, so it was not imported again. Later changes to the data are kept. "
    "Tell the user. To restore it a second time, a person runs `shiponce data import`.",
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
    """`find_archive` runs in a thread. It raises if the agent has named no usable archive.

    A repeat imports nothing, because that would erase whatever the app has written since the first call.
    """
    archive = await _upload_archive(tools, await asyncio.to_thread(find_archive))
    # The history does not show an import's archive, so only Publish can recognise a repeat, by its request id. The same
    # archive keeps its id until an import fails, so that one which failed can be tried again.
    last_failure = await find_newest(tools.client, tools.project_id, repeats.is_unsuccessful_import)
    request_id = repeats.request_id(last_failure, "import", archive.archive_digest)
    result = await tools.client.import_data(tools.project_id, archive, request_id=request_id, requested_by="agent")
    answer = _answer_for_result(tools, "data", result)
    if answer.status == "succeeded":  # A new import would still be running.
        answer.status, answer.next_action = "ok", _ALREADY_IMPORTED
    return answer


async def _upload_archive(tools: Tools, archive: Path | Source) -> Source:
    if isinstance(archive, Source):
        return archive
    if await asyncio.to_thread(archive.is_dir):
        # Packing a folder would leave out whatever .gitignore names, which often includes the database.
        raise InvalidArgument(f"'{archive}' is a folder. Name a .tar.gz whose only top-level folder is `data`.")
    await tools.client.get_data(tools.project_id)  # A server that is too old fails here, before it is sent the data.
    return await tools.client.upload(archive)


def _answer_for_result(tools: Tools, tool: SideTool, result: Result) -> Answer:
    """It leaves the memory of the agent's last publish as it is."""
    tools.memory.awaited_id = result.deployment_id
    tools.memory.own_side_id = result.deployment_id if result.same_inputs else ""
    tools.memory.refused_tool = None if result.same_inputs else (tool, result.deployment_id)
    if isinstance(result, Started):
        answer = describe_deployment(result.deployment)
        answer.status = "started" if answer.status == "in_progress" else answer.status
        return answer
    return describe_already_publishing(result)
