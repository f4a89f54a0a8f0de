"""Turns a statement into the SQL and parameters that the driver takes.

The statements that take, renew and check claims, and others that have several steps, are written by hand, in `sql/`.
The ordinary ones are SQLAlchemy expressions.
"""

import re
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple, Self

from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql import asyncpg as dialect

from shiponce.publish.store.expressions import PARAMETER_PREFIX

_COMMENT = re.compile(r"--.*")
_PARAMETER = re.compile(r"(?<!:):([a-z_]+)")  # This matches `:fence`, but not the cast `::bigint`.
_DEFAULT_SCHEMA = re.compile(r"\bshiponce\.")


class SqlFile(NamedTuple):
    """A statement from `sql/`. It names its parameters as `:name`, and its tables as `shiponce.table`."""

    name: str
    text: str

    @classmethod
    def load(cls, name: str) -> Self:
        return cls(name, resources.files(__package__).joinpath("sql", f"{name}.sql").read_text("utf-8"))


Statement = SqlFile | ClauseElement


class CompiledStatement(NamedTuple):
    """SQL with the parameters $1, $2 and so on."""

    sql: str
    parameter_names: list[str]
    # The values of the parameters that SQLAlchemy has made for constants in the statement.
    literals: dict[str, Any]

    @property
    def limits_lock_wait(self) -> bool:
        """Whether the statement gives up on a locked row. See `expressions.key_to_lock`."""
        return "'lock_timeout'" in self.sql


def compile_statement(statement: Statement, schema: str) -> CompiledStatement:
    """Every table gets the schema's name, because a search path cannot be set through a pooler."""
    if isinstance(statement, SqlFile):
        return _compile_file(statement, schema)
    compiled: Any = statement.compile(
        dialect=dialect.dialect(),  # type: ignore[no-untyped-call]
        schema_translate_map={None: schema},
        render_schema_translate=True,
    )
    names = [name.removeprefix(PARAMETER_PREFIX) for name in compiled.positiontup]
    literals = {name: value for name, value in compiled.params.items() if not name.startswith(PARAMETER_PREFIX)}
    return CompiledStatement(compiled.string, names, literals)


def _compile_file(file: SqlFile, schema: str) -> CompiledStatement:
    sql = _DEFAULT_SCHEMA.sub(f'"{schema}".', _COMMENT.sub("", file.text))
    names = list(dict.fromkeys(_PARAMETER.findall(sql)))
    sql = _PARAMETER.sub(lambda match: f"${names.index(match[1]) + 1}", sql)
    return CompiledStatement(sql, names, literals={})


def as_arrays(items: Sequence[NamedTuple]) -> dict[str, Sequence[object]]:
    """The parameters for a batch: one array for each field of the items, and `n`, which numbers them from 1.

    There must be at least one item.
    """
    arrays: dict[str, Sequence[object]] = {"n": range(1, len(items) + 1)}
    for name, values in zip(items[0]._fields, zip(*items, strict=True), strict=True):
        # Most fields are None in every item, and the driver takes time for each element. Such an array can be sent
        # empty, because `unnest` pads the shorter arrays with NULL.
        arrays[name] = () if values.count(None) == len(values) else values
    return arrays
