// Scrolls a log of any length, by making elements only for the rows near the visible ones.
//
// It uses the DOM directly, because the user's selection survives only if no element in it is replaced or moved.

import { lineElement } from "./line-element.js";
import { LINE_PX, Rows } from "./rows.js";
import { selectedLines, selectedText } from "./selection.js";

// Rows are drawn this far above and below the visible ones, so that scrolling shows no blank space.
const SPARE_PX = 800;

/** What the controls around the log show. */
export interface LogStatus {
  lineCount: number;
  rowCount: number;
  droppedRows: number;
  hasError: boolean;
  isFollowing: boolean;
}

/** It keeps the newest line in view until the user scrolls up, selects text or goes to a line. */
export class LogScroller {
  readonly #rows = new Rows();
  // The sheet is as high as all rows together. The ruler is an invisible line, which gives the width of the text.
  readonly #sheet = Object.assign(document.createElement("div"), { className: "sheet" });
  readonly #ruler = Object.assign(document.createElement("div"), { className: "log-ruler" });
  readonly #closing = new AbortController();
  #elements = new Map<number, HTMLElement>();
  #lines: readonly string[] = [];
  #lineAddress: ((lineNumber: number) => string) | undefined;
  #wraps = false;
  #isFollowing = true;
  // The line at the top of the view, and how far it is scrolled out. It stays there when the rows' heights change.
  #anchor = { lineIndex: 0, px: 0 };
  #scrollTop = 0;
  #markedLine: number | undefined;
  // A line to scroll to, as soon as it has loaded.
  #wantedLine: number | undefined;
  #frame = 0;

  constructor(
    private readonly view: HTMLElement,
    private readonly onStatus: (status: LogStatus) => void,
  ) {
    const { signal } = this.#closing;
    this.#ruler.append(document.createElement("span"));
    view.append(this.#ruler, this.#sheet);
    view.addEventListener("scroll", () => this.#drawSoon(), { signal });
    view.addEventListener("keydown", (event) => this.#onKey(event), { signal });
    document.addEventListener("copy", (event) => this.#onCopy(event), { signal });
    const sizes = new ResizeObserver(() => this.#drawSoon());
    sizes.observe(view);
    signal.addEventListener("abort", () => sizes.disconnect());
  }

  close(): void {
    this.#closing.abort();
    cancelAnimationFrame(this.#frame);
  }

  setLines(lines: readonly string[], lineAddress?: (lineNumber: number) => string): void {
    this.#lineAddress = lineAddress;
    if (lines === this.#lines) return;
    this.#lines = lines;
    this.#drawSoon();
  }

  /** Clearing the filter goes back to the marked line, so that the user can read what is around a match. */
  setFilter(filter: string): void {
    this.#rows.setFilter(filter);
    this.#removeElements();
    this.#isFollowing = true;
    this.#wantedLine = filter ? undefined : this.#markedLine;
    this.#drawSoon();
  }

  setWrapping(wraps: boolean): void {
    this.#wraps = wraps;
    this.#drawSoon();
  }

  /** Highlights a line, and brings it into view. It may not have loaded yet. */
  mark(lineIndex: number | undefined): void {
    this.#markedLine = this.#wantedLine = lineIndex;
    this.#drawSoon();
  }

  /** Returns false if the filter hides that line, which then comes into view once the filter is cleared. */
  markFirstError(): boolean {
    this.mark(this.#rows.firstError);
    return this.#rows.has(this.#rows.firstError ?? -1);
  }

  follow(): void {
    this.#noteScrolling();
    [this.#isFollowing, this.#wantedLine] = [true, undefined];
    if (selectedLines(this.#elements)) getSelection()?.removeAllRanges();
    this.view.focus({ preventScroll: true });
    this.#drawSoon();
  }

  #onKey(event: KeyboardEvent): void {
    const line = document.activeElement?.closest(".line");
    if (event.shiftKey || event.altKey) return;
    if (event.key === "a" && (event.ctrlKey || event.metaKey)) getSelection()?.selectAllChildren(this.#sheet);
    else if (event.key === "Home") this.view.scrollTop = 0;
    else if (event.key === "End") this.follow();
    else if (event.key === "ArrowUp" && line) line.previousElementSibling?.querySelector("a")?.focus();
    else if (event.key === "ArrowDown" && line) line.nextElementSibling?.querySelector("a")?.focus();
    else return;
    event.preventDefault();
  }

  /** The browser itself would copy only the lines that have elements. */
  #onCopy(event: ClipboardEvent): void {
    const selected = selectedLines(this.#elements);
    if (!selected || selected.range.collapsed || document.activeElement?.matches("input, textarea")) return;
    event.clipboardData?.setData("text/plain", selectedText(selected, this.#rows, this.#sheet));
    event.preventDefault();
  }

  #drawSoon(): void {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #draw(): void {
    const rows = this.#rows;
    this.#noteScrolling();
    this.#takeNewLines();
    this.#fitToWidth();
    this.#goToWantedLine();
    // Correcting some rows' heights can bring other rows into view, and those are then measured too.
    do this.#placeElements();
    while (this.#wraps && rows.correct(this.#measureElements()));
    this.onStatus({
      lineCount: rows.lines.length,
      rowCount: rows.count + rows.dropped,
      droppedRows: rows.dropped,
      hasError: rows.firstError !== undefined,
      isFollowing: this.#isFollowing,
    });
  }

  /** Takes note of any scrolling by the user since the last drawing. */
  #noteScrolling(): void {
    const { scrollTop, scrollHeight, clientHeight } = this.view;
    if (scrollTop === this.#scrollTop) return;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < LINE_PX / 2;
    if (isAtEnd || scrollTop < this.#scrollTop) this.#isFollowing = isAtEnd;
    this.#anchorAt((this.#scrollTop = scrollTop));
  }

  #anchorAt(y: number): void {
    const row = this.#rows.rowAt(y);
    this.#anchor = { lineIndex: this.#rows.lineIndex(row), px: y - this.#rows.top(row) };
  }

  #takeNewLines(): void {
    if (this.#lines === this.#rows.lines) return;
    const isAddition = this.#rows.isContinuedBy(this.#lines);
    if (isAddition && this.#lines.length === this.#rows.lines.length) return;
    if (selectedLines(this.#elements)?.range.collapsed === false) this.#isFollowing = false;
    if (!isAddition) {
      // An app's output is replaced whole. That waits while the user reads or selects, because every line would move.
      if (!this.#isFollowing) return;
      this.#removeElements();
      this.#markedLine = undefined;
    }
    this.#rows.setLines(this.#lines);
  }

  #fitToWidth(): void {
    this.view.classList.toggle("wraps", this.#wraps);
    this.view.style.setProperty("--digits", String(String(this.#rows.lines.length).length));
    const textPx = this.#ruler.getBoundingClientRect().width;
    const characterPx = (this.#ruler.firstElementChild?.getBoundingClientRect().width ?? 0) / 100;
    this.#rows.setColumns(this.#wraps && characterPx ? Math.max(1, Math.floor(textPx / characterPx)) : Infinity);
  }

  #goToWantedLine(): void {
    const lineIndex = this.#wantedLine;
    if (lineIndex === undefined || !this.#rows.has(lineIndex)) return;
    const y = this.#rows.top(this.#rows.rowFrom(lineIndex));
    const { scrollTop, clientHeight } = this.view;
    const isInView = this.#elements.has(lineIndex) && y >= scrollTop && y + LINE_PX <= scrollTop + clientHeight;
    if (!isInView) {
      this.#anchor = { lineIndex, px: -Math.round(clientHeight / 3) };
      this.view.scrollIntoView({ block: "nearest" });
    }
    [this.#isFollowing, this.#wantedLine] = [false, undefined];
  }

  #placeElements(): void {
    const rows = this.#rows;
    this.#sheet.style.height = `${rows.height}px`;
    const { scrollHeight, clientHeight } = this.view;
    const anchorY = rows.top(rows.rowFrom(this.#anchor.lineIndex)) + this.#anchor.px;
    const y = Math.max(0, Math.min(scrollHeight - clientHeight, this.#isFollowing ? Infinity : anchorY));
    if (this.#isFollowing) this.#anchorAt(y);

    const shown = this.#rowsToDraw(y, y + clientHeight);
    const elements = new Map(shown.map((row) => [rows.lineIndex(row), this.#elementFor(rows.lineIndex(row))]));
    for (const [lineIndex, element] of this.#elements) if (!elements.has(lineIndex)) element.remove();
    this.#elements = elements;

    // The Tab key stops at one line's link, and the arrow keys go on from there.
    const tabStop = this.#focusedLine() ?? rows.lineIndex(rows.rowAt(y + LINE_PX - 1));
    let [next, bottom] = [this.#sheet.firstChild, 0];
    for (const [lineIndex, element] of elements) {
      const row = rows.rowFrom(lineIndex);
      element.style.marginTop = `${rows.top(row) - bottom}px`;
      bottom = rows.top(row + 1);
      element.ariaCurrent = lineIndex === this.#markedLine ? "location" : null;
      element.querySelector("a")?.setAttribute("tabindex", lineIndex === tabStop ? "0" : "-1");
      if (element === next) next = element.nextSibling;
      else this.#sheet.insertBefore(element, next);
    }

    // Setting the position would stop a smooth scroll, so it is left alone when it is right already.
    if (Math.abs(this.view.scrollTop - y) >= 1) this.view.scrollTop = y;
    this.#scrollTop = this.view.scrollTop;
  }

  /**
   * The rows near the view, and those that must keep their elements: the ends of the selection, and the focused line.
   * The first and last rows are always drawn, so that a selection which goes past the log's ends takes in all of it.
   */
  #rowsToDraw(top: number, bottom: number): number[] {
    const rows = this.#rows;
    if (!rows.count) return [];
    const selected = selectedLines(this.#elements);
    const kept = [selected?.start.lineIndex, selected?.end.lineIndex, this.#focusedLine()];
    const drawn = new Set([0, rows.count - 1]);
    for (const lineIndex of kept) if (lineIndex !== undefined) drawn.add(rows.rowFrom(lineIndex));
    const last = rows.rowAt(bottom + SPARE_PX);
    for (let row = rows.rowAt(top - SPARE_PX); row <= last; row++) drawn.add(row);
    return [...drawn].sort((a, b) => a - b);
  }

  #focusedLine(): number | undefined {
    return [...this.#elements].find(([, element]) => element.contains(document.activeElement))?.[0];
  }

  #elementFor(lineIndex: number): HTMLElement {
    const { lines, pattern } = this.#rows;
    const number = lineIndex + 1;
    return (
      this.#elements.get(lineIndex) ?? lineElement(lines[lineIndex] ?? "", number, pattern, this.#lineAddress?.(number))
    );
  }

  #measureElements(): Map<number, number> {
    // Far down a long log, browsers report sizes with rounding errors.
    const heightOf = ({ offsetHeight }: HTMLElement) => LINE_PX * Math.max(1, Math.round(offsetHeight / LINE_PX));
    return new Map([...this.#elements].map(([lineIndex, element]) => [lineIndex, heightOf(element)]));
  }

  #removeElements(): void {
    this.#elements.clear();
    this.#sheet.replaceChildren();
  }
}
