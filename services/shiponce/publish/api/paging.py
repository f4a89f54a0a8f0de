"""The page sizes and page tokens that listings share."""

from collections.abc import Iterable
from typing import TypeVar

from google.protobuf.message import Message

from shiponce.publish.store.reads import NO_NUMBER_LIMIT
from shiponce.rpc import fields
from shiponce.rpc.errors import Refusal, invalid

Item = TypeVar("Item", bound=Message)

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
MAX_DEPLOYMENTS_PER_PAGE = 200
# A page ends early at this size, so that it stays under a client's default limit of 4 MiB however large its items are.
MAX_PAGE_BYTES = 3 << 20
# This sorts after every id. A statement that needs an upper bound gets it if the caller gives none.
AFTER_EVERY_ID = "\x7f"


def page_size(requested: int, largest: int = MAX_PAGE_SIZE) -> int:
    if requested < 0:
        raise invalid("page_size", "must not be negative.")
    return min(requested or DEFAULT_PAGE_SIZE, largest)


def truncate_to_page_bytes(items: Iterable[Item]) -> list[Item]:
    """Returns the leading items, up to and including the one that takes their total size past MAX_PAGE_BYTES."""
    page: list[Item] = []
    page_bytes = 0
    for item in items:
        page.append(item)
        page_bytes += item.ByteSize()
        if page_bytes > MAX_PAGE_BYTES:
            break
    return page


def id_from_token(token: str) -> str:
    fields.check_optional_id("page_token", token)
    return token


def number_from_token(token: str) -> int:
    """For a listing that goes from high numbers to low ones."""
    if token and not (token.isascii() and token.isdigit() and len(token) < 19):  # 18 digits always fit a bigint.
        raise invalid_page_token()
    return int(token) if token else NO_NUMBER_LIMIT


def invalid_page_token() -> Refusal:
    return invalid("page_token", "is not from a page of this list. Leave it empty to start again.")
