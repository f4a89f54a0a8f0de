"""Everything that client commands print passes through here, and is made safe for a terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from shiponce.client import NextAction, safe_text


class Screen:
    """With --json, stdout carries JSON alone, and what is meant for people goes to stderr."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._progress = ""

    def say(self, text: str, colour: str | None = None, *, err: bool = False) -> None:
        """Our own sentence, which may quote the server. Later lines are indented, so none can pose as ours."""
        self.end_progress()
        lines = "\n  ".join(safe_text(line) for line in text.split("\n"))
        click.secho(lines, fg=colour, bold=bool(colour), err=err or self.as_json)

    def note(self, text: str) -> None:
        self.say(text, "yellow", err=True)

    def lines(self, lines: Sequence[str], indent: str = "") -> None:
        if lines:
            click.echo("\n".join([indent + safe_text(line) for line in lines]), err=self.as_json)

    def table(self, rows: Iterable[Sequence[str]]) -> None:
        cells = [[safe_text(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        self.lines(["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells])

    def json(self, *documents: object) -> None:
        """One line each, in ASCII, so this is safe for a terminal too."""
        click.echo("\n".join(json.dumps(document, default=_plain) for document in documents))

    def upload_progress(self, sent: int, total: int) -> None:
        if sys.stderr.isatty():
            done = sent / max(total, 1)
            self._draw(f"Uploading {_size(total)} [{'#' * int(done * 24):-<24}] {int(done * 100)}%")
        elif not sent:
            self.say(f"Uploading {_size(total)}", err=True)

    def packing(self) -> None:
        if sys.stderr.isatty():
            self._draw("Packing...")

    def end_progress(self) -> None:
        if self._progress:
            self._progress = ""
            click.echo(err=True)

    def _draw(self, progress: str) -> None:
        if progress != self._progress:
            click.echo(f"\r{progress:<{len(self._progress)}}", nl=False, err=True)
            self._progress = progress


def local_time(time: Timestamp) -> str:
    return f"{datetime.fromtimestamp(time.seconds):%Y-%m-%d %H:%M:%S}"


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _plain(value: Message | NextAction) -> dict[str, Any]:
    if isinstance(value, NextAction):
        return {"action": value.action, "sentence": value.sentence}
    return MessageToDict(value, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
