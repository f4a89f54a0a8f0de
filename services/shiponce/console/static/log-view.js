// Shows a log of any length, by creating elements only for the visible rows.

import { element } from "./dom.js";
import { button } from "./widgets.js";

const ROW_PX = 20; // This must match the height of `.line` in log.css.
// Rows to draw above and below the visible ones, so that scrolling shows no blank space.
const SPARE_ROWS = 40;
// Browsers limit an element's height. Firefox's limit is less than 900,000 rows.
const MAX_ROWS = 500_000;

/** A scrollable log. It keeps the newest line in view until the user scrolls up. */
export class LogView {
  #lines = [];
  #matches = null; // indexes into #lines while a filter is set
  #filterText = "";
  #emptyMessage = "";
  #rows = new Map(); // by index into #lines
  #isFollowing = true;
  #scrollTop = 0;
  #frame = 0;

  constructor(name) {
    this.name = name;
    this.sheet = element("div.sheet");
    this.note = element("p.log-note");
    this.scroller = element(
      "div.scroller",
      { tabindex: 0, role: "group", "aria-label": name, onscroll: () => this.#onScroll() },
      this.sheet,
    );
    this.jumpButton = button("Jump to the end", () => this.#jumpToEnd(), {
      kind: "small.to-end",
      iconName: "down",
      hidden: true,
    });
    this.node = element("div.log", { role: "tabpanel" }, this.scroller, this.note, this.jumpButton);
    new ResizeObserver(() => this.#scheduleDraw()).observe(this.scroller);
  }

  /** `emptyMessage` is shown while there are no lines. */
  add(lines, emptyMessage) {
    for (const line of lines) {
      if (this.#matches && this.#isMatch(line)) this.#matches.push(this.#lines.length);
      this.#lines.push(line);
    }
    this.#emptyMessage = emptyMessage;
    this.#scheduleDraw();
  }

  /** Replaces all lines. It does nothing if the user has scrolled up, because the lines being read would move. */
  replace(lines, emptyMessage) {
    if (!this.#isFollowing || (emptyMessage === this.#emptyMessage && lines.join("\n") === this.#lines.join("\n")))
      return;
    this.#lines = lines;
    this.#emptyMessage = emptyMessage;
    this.filter(this.#filterText);
  }

  filter(text) {
    this.#filterText = text.toLowerCase();
    this.#matches = text ? [...this.#lines.keys()].filter((index) => this.#isMatch(this.#lines[index])) : null;
    this.#rows.clear();
    this.sheet.replaceChildren();
    this.#isFollowing = true;
    this.#scheduleDraw();
  }

  text() {
    return this.#lines.map((line) => `${line}\n`).join("");
  }

  #isMatch(line) {
    return line.toLowerCase().includes(this.#filterText);
  }

  #jumpToEnd() {
    this.#isFollowing = true;
    this.scroller.focus();
    this.#scheduleDraw();
  }

  #onScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.scroller;
    if (scrollHeight - scrollTop - clientHeight < ROW_PX / 2) this.#isFollowing = true;
    else if (scrollTop < this.#scrollTop) this.#isFollowing = false;
    this.#scrollTop = scrollTop;
    this.#scheduleDraw();
  }

  #scheduleDraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #draw() {
    const total = (this.#matches ?? this.#lines).length;
    const count = Math.min(total, MAX_ROWS);
    const skipped = total - count;
    this.note.textContent = total ? "" : this.#lines.length ? "No line matches the filter." : this.#emptyMessage;
    this.jumpButton.hidden = this.#isFollowing;
    this.sheet.style.height = `${count * ROW_PX}px`;
    this.sheet.style.setProperty("--digits", String(this.#lines.length).length);
    if (this.#isFollowing) {
      this.scroller.scrollTop = this.scroller.scrollHeight;
      this.#scrollTop = this.scroller.scrollTop;
    }

    const first = Math.max(0, Math.floor(this.scroller.scrollTop / ROW_PX) - SPARE_ROWS);
    const last = Math.min(count, first + Math.ceil(this.scroller.clientHeight / ROW_PX) + 2 * SPARE_ROWS);
    const rows = new Map();
    for (let position = first + skipped; position < last + skipped; position++) {
      const index = this.#matches?.[position] ?? position;
      rows.set(index, this.#rows.get(index) ?? element("div.line", { "data-number": index + 1 }, this.#lines[index]));
    }
    // Rows that are still visible keep their elements, so that the user's text selection survives new lines.
    for (const [index, row] of this.#rows) if (!rows.has(index)) row.remove();
    let next = this.sheet.firstChild;
    for (const row of rows.values()) {
      if (row === next) next = row.nextSibling;
      else this.sheet.insertBefore(row, next);
    }
    this.#rows = rows;
    this.sheet.style.paddingTop = `${first * ROW_PX}px`;
  }
}
