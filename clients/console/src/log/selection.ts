// Reads the user's selection in a log, most of whose lines have no element.

import type { Point, Rows } from "./rows.js";

/** The lines' elements by line index, in the order of the page. */
export type LineElements = ReadonlyMap<number, HTMLElement>;

export interface SelectedLines {
  range: Range;
  start: Point;
  end: Point;
}

/** Where the selection starts and ends within the log. It is undefined if no part of the log is selected. */
export function selectedLines(elements: LineElements): SelectedLines | undefined {
  const selection = getSelection();
  if (!selection?.rangeCount) return undefined;
  // Firefox splits a selection into several ranges around whatever cannot be selected.
  const range = selection.getRangeAt(0).cloneRange();
  const { endContainer, endOffset } = selection.getRangeAt(selection.rangeCount - 1);
  range.setEnd(endContainer, endOffset);

  const touched = [...elements].filter(([, element]) => range.intersectsNode(element));
  const [first, last] = [touched[0], touched.at(-1)];
  if (!first || !last) return undefined;
  return {
    range,
    start: { lineIndex: first[0], offset: offsetIn(first[1], range.startContainer, range.startOffset) ?? 0 },
    end: { lineIndex: last[0], offset: offsetIn(last[1], endContainer, endOffset) ?? Infinity },
  };
}

/** All the selected text: that of the log, and any before or after `sheet`, which is the element that holds its lines. */
export function selectedText({ range, start, end }: SelectedLines, rows: Rows, sheet: HTMLElement): string {
  // A range collapses if its end is moved before its start, so each of these is empty unless the selection goes on.
  const [before, after] = [range.cloneRange(), range.cloneRange()];
  before.setEnd(sheet, 0);
  after.setStart(sheet, sheet.childNodes.length);
  return [before.toString(), rows.text(start, end), after.toString()].filter(Boolean).join("\n");
}

/** How many of the line's characters come before a point in the page. It is undefined if the point is elsewhere. */
function offsetIn(line: HTMLElement, node: Node, offset: number): number | undefined {
  if (!line.contains(node)) return undefined;
  const range = new Range();
  range.setStart(line, 0);
  range.setEnd(node, offset);
  return range.toString().length;
}
