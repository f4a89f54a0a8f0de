"""Reads and replaces variables, which the database holds only in encrypted form."""

import hmac
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import grpc
from cryptography.fernet import InvalidToken

from shiponce import keys
from shiponce.publish.lifecycle import Operation
from shiponce.publish.store import apps
from shiponce.publish.store.database import Database
from shiponce.publish.store.rows import DeploymentRow
from shiponce.rpc.errors import Refusal
from shiponce.v1.deployment_pb2 import Variable

# The stored form is this message, serialised and then encrypted.
from shiponce.v1.publish_pb2 import ListVariablesResponse as VariableList


class MissingSecretKey(Refusal):
    """None of this replica's secret keys can decrypt the variables."""

    def __init__(self) -> None:
        super().__init__(
            grpc.StatusCode.FAILED_PRECONDITION,
            "The app's variables were encrypted with a key that the Publish service does not have. Ask its operator "
            "to add that key to SHIPONCE_SECRET_KEY.",
        )


class AppVariables(NamedTuple):
    """An app's variables, with the stored form by which `replace` notices a change since they were read."""

    variables: list[Variable]
    encrypted: bytes | None


class VariableStore:
    """Encrypts with the first of the secret keys, and decrypts with any of them."""

    def __init__(self, database: Database, secret_keys: Sequence[str]) -> None:
        self._database = database
        self._secret_keys = secret_keys

    @property
    def can_encrypt(self) -> bool:
        return bool(self._secret_keys)

    async def of_app(self, project_id: str) -> AppVariables:
        row = await self._database.first_row(apps.VARIABLES, project_id=project_id)
        encrypted = row["variables"] if row else None
        return AppVariables(self._decrypt(encrypted), encrypted)

    async def of_deployment(self, deployment: DeploymentRow) -> list[Variable]:
        """The copy of the app's variables that was made when the deployment was admitted. A preview gets only some."""
        if deployment.variables_digest is None:
            return []
        return await self._read_copy(deployment.id)

    async def _read_copy(self, deployment_id: str) -> list[Variable]:
        row = await self._database.first_row(apps.DEPLOYMENT_VARIABLES, deployment_id=deployment_id)
        if row is None:
            return []
        variables = self._decrypt(row["variables"])
        if row["operation"] == Operation.PREVIEW:
            return [variable for variable in variables if variable.unmasked or variable.for_previews]
        return variables

    async def replace(
        self, project_id: str, old: AppVariables, new: list[Variable], entry_parameters: dict[str, Any]
    ) -> bool:
        """Returns False, and changes nothing, if another caller has changed the variables since `old` was read."""
        changed = await self._database.run(
            apps.REPLACE_VARIABLES,
            project_id=project_id,
            seen=old.encrypted,
            differs=new != old.variables,
            **self._encrypt(new),
            **entry_parameters,
        )
        return bool(changed)

    async def names_that_differ(self, project_id: str, deployment_id: str) -> list[str]:
        """Compares the variables of a deployment with those that its app has now."""
        of_deployment = {(each.name, each.value) for each in await self._read_copy(deployment_id)}
        of_app = {(each.name, each.value) for each in (await self.of_app(project_id)).variables}
        return sorted({name for name, _ in of_deployment ^ of_app})

    def under_first_key(self, encrypted: bytes) -> dict[str, bytes | None] | None:
        """The columns to store in place of these variables, or None if the first key has encrypted them already."""
        with suppress(InvalidToken):
            keys.cipher(self._secret_keys[:1]).decrypt(encrypted)
            return None
        return self._encrypt(self._decrypt(encrypted))

    def _encrypt(self, variables: list[Variable]) -> dict[str, bytes | None]:
        if not variables:
            return {"variables": None, "variables_digest": None}
        plain = VariableList(variables=variables).SerializeToString()
        return {
            "variables": keys.cipher(self._secret_keys).encrypt(plain),
            # Encryption gives different bytes each time, so it takes a digest to compare two sets of variables.
            "variables_digest": hmac.digest(keys.derive(self._secret_keys[0], "variables digest"), plain, "sha256"),
        }

    def _decrypt(self, encrypted: bytes | None) -> list[Variable]:
        if encrypted is None:
            return []
        if not self._secret_keys:
            raise MissingSecretKey
        try:
            return list(VariableList.FromString(keys.cipher(self._secret_keys).decrypt(encrypted)).variables)
        except InvalidToken:
            raise MissingSecretKey from None
