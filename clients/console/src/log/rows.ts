// Works out which lines of a log are shown, and how far down each one is. It does not use the DOM.

import { filterPattern, looksLikeError } from "./matching.js";

/** The height of a line that is not wrapped. It must match the line height in log.css. */
export const LINE_PX = 20;
// Browsers limit an element's height. Firefox has the lowest limit, which is about 17.8 million pixels.
const MAX_HEIGHT_PX = 16_000_000;

/** A place in a log's text. */
export interface Point {
  lineIndex: number;
  offset: number;
}

/** A row is a line that passes the filter. Rows are counted from 0, as are the indexes of `lines`. */
export class Rows {
  lines: readonly string[] = [];
  pattern: RegExp | undefined;
  /** The index of the first line that looks like an error, whatever the filter is. */
  firstError: number | undefined;
  /** How many of the earliest rows are dropped, because a browser could not scroll so far. */
  dropped = 0;
  #columns = Infinity;
  #lineIndexes: number[] = [];
  // The top of each row, and then the bottom of the last.
  #tops = [0];
  // By line index. The length of a line does not tell how wide its tabs, emoji and East Asian characters are.
  readonly #measuredHeights = new Map<number, number>();

  get count(): number {
    return this.#lineIndexes.length;
  }

  get height(): number {
    return this.top(this.count);
  }

  top(row: number): number {
    return this.#tops[row] ?? 0;
  }

  lineIndex(row: number): number {
    return this.#lineIndexes[row] ?? -1;
  }

  /** The row at this distance from the top, or the nearest one. */
  rowAt(y: number): number {
    return Math.max(0, Math.min(this.count, countBelow(this.#tops, Math.floor(y) + 1)) - 1);
  }

  /** The row of this line or, if it has none, of the next line that has one. */
  rowFrom(lineIndex: number): number {
    return countBelow(this.#lineIndexes, lineIndex);
  }

  has(lineIndex: number): boolean {
    return this.#lineIndexes[this.rowFrom(lineIndex)] === lineIndex;
  }

  /** Whether these lines only add to the present ones. */
  isContinuedBy(lines: readonly string[]): boolean {
    return this.lines.every((line, index) => line === lines[index]);
  }

  /** Only the new lines are looked at, if the earlier ones are unchanged. */
  setLines(lines: readonly string[]): void {
    const known = this.isContinuedBy(lines) ? this.lines.length : 0;
    this.lines = lines;
    if (!known) {
      this.firstError = undefined;
      this.#measuredHeights.clear();
    }
    for (let index = known; index < lines.length && this.firstError === undefined; index++) {
      if (looksLikeError(lines[index] ?? "")) this.firstError = index;
    }
    this.#addRows(known);
  }

  setFilter(filter: string): void {
    this.pattern = filterPattern(filter);
    this.#addRows(0);
  }

  /** Lines wrap after this many characters. With `Infinity` they do not wrap. */
  setColumns(columns: number): void {
    if (columns === this.#columns) return;
    this.#columns = columns;
    this.#measuredHeights.clear();
    this.#addRows(0);
  }

  /** Takes the real heights of some lines, by index. Returns whether any differs from the height that was expected. */
  correct(heights: Map<number, number>): boolean {
    const wrong = [...heights].filter(([lineIndex, height]) => height !== this.#heightOf(lineIndex));
    for (const [lineIndex, height] of wrong) this.#measuredHeights.set(lineIndex, height);
    if (wrong.length) this.#placeRows(this.rowFrom(Math.min(...wrong.map(([lineIndex]) => lineIndex))));
    return wrong.length > 0;
  }

  /** The text of the rows between two points. */
  text(start: Point, end: Point): string {
    const lineIndexes = this.#lineIndexes.slice(this.rowFrom(start.lineIndex), this.rowFrom(end.lineIndex + 1));
    const part = (index: number) =>
      this.lines[index]?.slice(
        index === start.lineIndex ? start.offset : 0,
        index === end.lineIndex ? end.offset : undefined,
      );
    return lineIndexes.map(part).join("\n");
  }

  #addRows(firstLineIndex: number): void {
    if (firstLineIndex === 0) [this.#lineIndexes, this.dropped] = [[], 0];
    const firstRow = this.count;
    for (let index = firstLineIndex; index < this.lines.length; index++) {
      if (this.pattern?.test(this.lines[index] ?? "") ?? true) this.#lineIndexes.push(index);
    }
    this.#placeRows(firstRow);
    if (this.height > MAX_HEIGHT_PX) {
      this.dropped += this.#lineIndexes.splice(0, countBelow(this.#tops, this.height - MAX_HEIGHT_PX)).length;
      this.#placeRows(0);
    }
  }

  #placeRows(firstRow: number): void {
    this.#tops.length = firstRow + 1;
    for (let row = firstRow; row < this.count; row++) {
      this.#tops.push(this.top(row) + this.#heightOf(this.lineIndex(row)));
    }
  }

  #heightOf(lineIndex: number): number {
    const length = this.lines[lineIndex]?.length ?? 0;
    return this.#measuredHeights.get(lineIndex) ?? LINE_PX * Math.max(1, Math.ceil(length / this.#columns));
  }
}

/** How many of the sorted numbers are less than `limit`. */
function countBelow(sorted: readonly number[], limit: number): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((sorted[middle] ?? limit) < limit) low = middle + 1;
    else high = middle;
  }
  return low;
}
