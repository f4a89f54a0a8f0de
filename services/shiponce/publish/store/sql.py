"""The small vocabulary that the statements are written in."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, ColumnElement, Interval, Table, Text, bindparam, cast, func, literal_column
from sqlalchemy.dialects.postgresql import ARRAY, Insert, insert
from sqlalchemy.sql.selectable import FromClause, Select

ARGUMENT = "arg_"  # SQLAlchemy reserves the names of columns for its own parameters
Expression = ColumnElement[Any]
Query = Select[*tuple[Any, ...]]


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


def rows(name: str, **columns: Any) -> FromClause:
    """Rows that the caller passes as one list per column, `<name>_<column>`. `n` numbers them from 1."""
    lists = [arg(f"{name}_{column}", ARRAY(kind)) for column, kind in columns.items()]
    return func.unnest(*lists).table_valued(*columns, with_ordinality="n").render_derived(name)


def insert_from(table: Table, source: Query) -> Insert:
    """Inserts a query's rows, matching columns by name."""
    return insert(table).from_select([column.name for column in source.selected_columns], source)
