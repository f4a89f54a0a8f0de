"""Building blocks for the statements that are written with SQLAlchemy."""

from typing import Any, NamedTuple, get_args

from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Interval,
    Text,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.sql.selectable import FromClause, Select

# SQLAlchemy reserves the names of columns for its own parameters, so ours get a prefix.
PARAMETER_PREFIX = "given_"
Expression = ColumnElement[Any]
Query = Select[*tuple[Any, ...]]
_COLUMN_TYPES: dict[type, Any] = {str: Text, int: BigInteger, bool: Boolean}


def parameter(name: str, sql_type: Any = Text) -> Expression:
    """A value that the caller passes to `Database.run` by this name."""
    return cast(bindparam(PARAMETER_PREFIX + name), sql_type)


def key_to_lock(name: str) -> Expression:
    """Like `parameter`, for the key of a row that the statement writes. The wait for that row's lock is limited.

    Reading the key sets `lock_timeout` for this statement alone, which also works through a pooler. Without the limit,
    the callers of one locked row could take all of a replica's connections.
    """
    set_lock_timeout = func.set_config(constant("lock_timeout"), constant("100ms"), true())
    return select(parameter(name)).select_from(set_lock_timeout).scalar_subquery()


def integer_parameter(name: str) -> Expression:
    return parameter(name, BigInteger)


def ago(name: str) -> Expression:
    """The database's current time, minus a timedelta that the caller passes by this name."""
    return func.now() - parameter(name, Interval)


def constant(value: str) -> Expression:
    """One of our own strings, such as a state, written into the SQL. Never pass it a user's text."""
    return literal_column(f"'{value}'")


def has_rows(query: Query) -> Expression:
    """EXISTS, looked up for each row. Without the OFFSET, the planner may read the whole table into a hash."""
    return query.offset(0).exists()


def batch_of(item_type: type[NamedTuple]) -> FromClause:
    """A table with one row for each item that the caller passes with `statements.as_arrays`.

    It has a column for each field of the item, and the column `n`, which numbers the items from 1.
    """
    arrays = []
    for name, annotation in item_type.__annotations__.items():
        python_type = next(iter(get_args(annotation)), annotation)  # For `str | None`, this is `str`.
        arrays.append(parameter(name, ARRAY(_COLUMN_TYPES[python_type])))
    return func.unnest(*arrays).table_valued(*item_type._fields, with_ordinality="n").render_derived("batch")
