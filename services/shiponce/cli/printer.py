"""Prints the output of the client commands, after removing anything that could control the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from shiponce.cli.formats import format_size
from shiponce.client import NextAction, safe_text


class Printer:
    """A command's output. With --json, stdout carries only JSON, and text for people goes to stderr."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        # A command sets this if running it again as it was typed could do something else. Advice then gives this one.
        self.command_to_repeat = ""
        self._progress_line = ""

    def message(self, text: str, colour: str | None = None, *, err: bool = False) -> None:
        """Prints a message of the CLI's own.

        It may quote the server. Lines after the first are indented, so that quoted text cannot look like a new message.
        """
        self.end_progress()
        lines = "\n  ".join(safe_text(line) for line in text.split("\n"))
        click.secho(lines, fg=colour, bold=bool(colour), err=err or self.as_json)

    def warning(self, text: str) -> None:
        self.message(text, "yellow", err=True)

    def lines(self, lines: Sequence[str], indent: str = "") -> None:
        """Prints untrusted lines, such as those of a log."""
        if lines:
            click.echo("\n".join([indent + safe_text(line) for line in lines]), err=self.as_json)

    def table(self, rows: Iterable[Sequence[str]]) -> None:
        cells = [[safe_text(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        self.lines(["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells])

    def json(self, *documents: object) -> None:
        """Prints each document on one line. The JSON is escaped to ASCII, so it is safe for a terminal too."""
        click.echo("\n".join(json.dumps(document, default=_to_json) for document in documents))

    def upload_progress(self, sent: int, total: int) -> None:
        if sys.stderr.isatty():
            fraction = sent / max(total, 1)
            self._draw_progress(
                f"Uploading {format_size(total)} [{'#' * int(fraction * 24):-<24}] {int(fraction * 100)}%"
            )
        elif not sent:
            self.message(f"Uploading {format_size(total)}", err=True)

    def export_progress(self, received: int) -> None:
        if sys.stderr.isatty():
            self._draw_progress(f"Exporting {format_size(received)}")

    def packing_progress(self) -> None:
        if sys.stderr.isatty():
            self._draw_progress("Packing...")

    def end_progress(self) -> None:
        if self._progress_line:
            self._progress_line = ""
            click.echo(err=True)

    def _draw_progress(self, progress: str) -> None:
        if progress != self._progress_line:
            click.echo(f"\r{progress:<{len(self._progress_line)}}", nl=False, err=True)
            self._progress_line = progress


def _to_json(value: Message | NextAction) -> dict[str, Any]:
    if isinstance(value, NextAction):
        return {"action": value.action, "sentence": value.sentence}
    return MessageToDict(value, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
