"""Lists and updates an app's variables. No answer ever includes a value."""

import asyncio

from shiponce.publish.api.callers import Caller
from shiponce.publish.backoff import backoff
from shiponce.publish.store.audit import entry_parameters
from shiponce.publish.store.variables import VariableStore
from shiponce.rpc import fields
from shiponce.rpc.errors import failed_precondition, invalid
from shiponce.v1.deployment_pb2 import Variable
from shiponce.v1.publish_pb2 import UpdateVariablesRequest


async def list_variables(store: VariableStore, project_id: str) -> list[Variable]:
    return _without_values((await store.of_app(project_id)).variables)


async def update_variables(store: VariableStore, request: UpdateVariablesRequest, caller: Caller) -> list[Variable]:
    """Returns all of the app's variables as they are after the update."""
    if not store.can_encrypt:
        raise failed_precondition(
            "Variables are stored encrypted. Set SHIPONCE_SECRET_KEY on the Publish service first."
        )
    fields.check_variables("set", request.set)
    if in_both := {variable.name for variable in request.set}.intersection(request.unset):
        raise invalid("unset", f"names {min(in_both)}, which is also being set. Do one or the other.")

    waits = backoff()
    while True:
        old = await store.of_app(request.project_id)
        by_name = {variable.name: variable for variable in [*old.variables, *request.set]}
        new = [by_name[name] for name in sorted(by_name.keys() - set(request.unset))]
        fields.check_variables("set", new)  # The limits apply to all of the app's variables together.
        set_names = " ".join(sorted(variable.name for variable in request.set))
        unset_names = " ".join(sorted(by_name.keys() & request.unset))
        entry = entry_parameters(caller.credential, set=set_names, unset=unset_names)
        if await store.replace(request.project_id, old, new, entry):
            return _without_values(new)
        # Another caller has changed the variables since they were read. The next try keeps that caller's change.
        await asyncio.sleep(next(waits))


def _without_values(variables: list[Variable]) -> list[Variable]:
    return [
        Variable(name=variable.name, unmasked=variable.unmasked, for_previews=variable.for_previews)
        for variable in variables
    ]
