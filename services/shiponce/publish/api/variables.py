"""An app's variables, which the database holds only encrypted."""

import asyncio
import hmac
from collections.abc import Sequence

import grpc
from cryptography.fernet import InvalidToken

from shiponce import keys
from shiponce.publish.periodic import backoff
from shiponce.publish.store import apps
from shiponce.publish.store.database import Database, Unavailable
from shiponce.publish.store.rows import DeploymentRow
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, failed_precondition, invalid
from shiponce.v1.deployment_pb2 import Variable

# The stored form is this message, serialised and encrypted.
from shiponce.v1.publish_pb2 import ListVariablesResponse as Stored


class Unreadable(Refusal):
    def __init__(self) -> None:
        super().__init__(
            grpc.StatusCode.FAILED_PRECONDITION,
            "The app's variables were encrypted with a key that the Publish service does not have. Ask its operator "
            "to add that key to SHIPONCE_SECRET_KEY.",
        )


class Variables:
    def __init__(self, database: Database, secret_keys: Sequence[str]) -> None:
        self._database, self._keys = database, secret_keys

    async def names(self, project_id: str) -> list[Variable]:
        return _without_values(self._open(await self._sealed(project_id)))

    async def update(self, project_id: str, changed: Sequence[Variable], unset: Sequence[str]) -> list[Variable]:
        if not self._keys:
            raise failed_precondition(
                "Variables are stored encrypted. Set SHIPONCE_SECRET_KEY on the Publish service first."
            )
        fields.check_variables("set", changed)
        if both := {variable.name for variable in changed}.intersection(unset):
            raise invalid("unset", f"names {min(both)}, which is also being set. Do one or the other.")
        waits = backoff()
        while True:
            seen = await self._sealed(project_id)
            by_name = {variable.name: variable for variable in [*self._open(seen), *changed]}
            variables = [by_name[name] for name in sorted(by_name.keys() - set(unset))]
            fields.check_variables("set", variables)
            if await self._database.run(
                apps.REPLACE_VARIABLES, project_id=project_id, seen=seen, **self._seal(variables)
            ):
                return _without_values(variables)
            await asyncio.sleep(next(waits))

    async def of_deployment(self, deployment: DeploymentRow) -> list[Variable]:
        if deployment.variables_digest is None:
            return []
        row = await self._database.one(apps.DEPLOYMENT_VARIABLES, deployment_id=deployment.id)
        return self._open(row["variables"] if row else None)

    async def wait_for(self, deployment: DeploymentRow) -> list[Variable]:
        """As `of_deployment`, through any outage of the database."""
        waits = backoff()
        while True:
            try:
                return await self.of_deployment(deployment)
            except Unavailable:
                await asyncio.sleep(next(waits))

    async def _sealed(self, project_id: str) -> bytes | None:
        row = await self._database.one(apps.VARIABLES, project_id=project_id)
        return row["variables"] if row else None

    def _seal(self, variables: list[Variable]) -> dict[str, bytes | None]:
        if not variables:
            return {"variables": None, "variables_digest": None}
        plain = Stored(variables=variables).SerializeToString()
        digest = hmac.digest(keys.derive(self._keys[0], "variables digest"), plain, "sha256")
        return {"variables": keys.cipher(self._keys).encrypt(plain), "variables_digest": digest}

    def _open(self, sealed: bytes | None) -> list[Variable]:
        if sealed is None:
            return []
        if not self._keys:
            raise Unreadable
        try:
            return list(Stored.FromString(keys.cipher(self._keys).decrypt(sealed)).variables)
        except InvalidToken:
            raise Unreadable from None


def _without_values(variables: list[Variable]) -> list[Variable]:
    return [Variable(name=variable.name, unmasked=variable.unmasked) for variable in variables]
