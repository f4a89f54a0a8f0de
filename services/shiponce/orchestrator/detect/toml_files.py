"""Reads the TOML manifests of other tools, whose values may have any type."""

import tomllib
from typing import Any

from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed

Table = dict[str, Any]


def read_toml(source: Source, path: str) -> Table:
    """Returns an empty table if there is no such file."""
    try:
        return tomllib.loads(source.read(path))
    except (ValueError, RecursionError) as error:
        raise BuildFailed(f"{path} is not valid TOML: {error}. Correct it and publish again.") from error


def table_at(table: Table, path: str) -> Table:
    """Returns the table at a path such as "tool.poetry", or an empty one. `text_at` and `list_at` do likewise."""
    value = _value_at(table, path)
    return value if isinstance(value, dict) else {}


def text_at(table: Table, path: str) -> str:
    value = _value_at(table, path)
    return value.strip() if isinstance(value, str) else ""


def list_at(table: Table, path: str) -> list[object]:
    value = _value_at(table, path)
    return value if isinstance(value, list) else []


def _value_at(value: object, path: str) -> object:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
