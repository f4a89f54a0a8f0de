"""What tests ask about a running app."""

from shiponce.v1.orchestrator_pb2 import GetOutputRequest
from tests.support.waiting import eventually


async def output(caller, max_lines=1000):
    response = await caller.call("GetOutput", GetOutputRequest(project_id="app", max_lines=max_lines))
    return [line.text for line in response.lines]


async def prints(caller, line):
    async def has_printed():
        return line in await output(caller)

    await eventually(has_printed)


async def serves(get, page, **where):
    async def is_up():
        return (await get(**where)).text == page

    await eventually(is_up)


def stored(settings, secret):
    files = [path for path in settings.data_dir.rglob("*") if path.is_file() and not path.is_symlink()]
    return [path for path in files if secret.encode() in path.read_bytes()]
