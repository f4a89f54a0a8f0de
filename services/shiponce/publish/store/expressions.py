"""The small vocabulary that the statements are written in."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Interval,
    LargeBinary,
    Table,
    Text,
    bindparam,
    cast,
    func,
    literal_column,
)
from sqlalchemy.dialects.postgresql import ARRAY, Insert, insert
from sqlalchemy.sql.selectable import FromClause, Select

ARGUMENT = "arg_"  # SQLAlchemy reserves the names of columns for its own parameters
Expression = ColumnElement[Any]
Query = Select[*tuple[Any, ...]]
_COLUMN_TYPES: dict[type, Any] = {str: Text, int: BigInteger, bytes: LargeBinary, bool: Boolean}


def arg(name: str, kind: Any = Text) -> Expression:
    """A value that the caller passes by this name."""
    return cast(bindparam(ARGUMENT + name), kind)


def number(name: str) -> Expression:
    return arg(name, BigInteger)


def flag(name: str) -> Expression:
    return arg(name, Boolean)


def ago(name: str) -> Expression:
    """The database's clock, less a timedelta that the caller passes."""
    return func.now() - arg(name, Interval)


def word(value: str) -> Expression:
    """One of our own constants, such as a state."""
    return literal_column(f"'{value}'")


def each(item: type[NamedTuple]) -> FromClause:
    """Rows that the caller passes as `columns(items)`. `n` numbers them from 1."""
    hints = {name: next(iter(get_args(hint)), hint) for name, hint in item.__annotations__.items()}
    lists = [arg(f"each_{name}", ARRAY(_COLUMN_TYPES[hint])) for name, hint in hints.items()]
    return func.unnest(*lists).table_valued(*hints, with_ordinality="n").render_derived("each")


def columns(items: Sequence[NamedTuple]) -> dict[str, Sequence[object]]:
    """The arguments for `each`: one list per field. There must be an item."""
    return {f"each_{name}": values for name, values in zip(items[0]._fields, zip(*items, strict=True), strict=True)}


def insert_from(table: Table, source: Query) -> Insert:
    """Inserts a query's rows, matching columns by name."""
    return insert(table).from_select([column.name for column in source.selected_columns], source)
