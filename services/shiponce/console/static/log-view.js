// Shows a log of any length by keeping only the rows in view as elements. It follows the end until scrolled away.

import { element } from "./dom.js";
import { button } from "./widgets.js";

const ROW_PX = 20; // as in log.css
const SPARE_ROWS = 40;
// Browsers cap an element's height, Firefox at under 900,000 such rows.
const MAX_ROWS = 500_000;

export class LogView {
  #lines = [];
  #matches = null; // indexes into #lines while a filter is set
  #wanted = "";
  #whyNone = "";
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
    this.toEnd = button("Jump to the end", () => this.#follow(), { kind: "small.to-end", glyph: "down", hidden: true });
    this.node = element("div.log", { role: "tabpanel" }, this.scroller, this.note, this.toEnd);
    new ResizeObserver(() => this.#schedule()).observe(this.scroller);
  }

  /** `whyNone` is shown while there are no lines. */
  add(lines, whyNone) {
    for (const line of lines) {
      if (this.#matches && this.#isMatch(line)) this.#matches.push(this.#lines.length);
      this.#lines.push(line);
    }
    this.#whyNone = whyNone;
    this.#schedule();
  }

  /** Changes nothing for a reader who has scrolled back: the lines would move under them. */
  replace(lines, whyNone) {
    if (!this.#isFollowing || (whyNone === this.#whyNone && lines.join("\n") === this.#lines.join("\n"))) return;
    [this.#lines, this.#whyNone] = [lines, whyNone];
    this.filter(this.#wanted);
  }

  filter(text) {
    this.#wanted = text.toLowerCase();
    this.#matches = text ? [...this.#lines.keys()].filter((index) => this.#isMatch(this.#lines[index])) : null;
    this.#rows.clear();
    this.sheet.replaceChildren();
    this.#isFollowing = true;
    this.#schedule();
  }

  text() {
    return this.#lines.map((line) => `${line}\n`).join("");
  }

  #isMatch(line) {
    return line.toLowerCase().includes(this.#wanted);
  }

  #follow() {
    this.#isFollowing = true;
    this.scroller.focus();
    this.#schedule();
  }

  #onScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.scroller;
    if (scrollHeight - scrollTop - clientHeight < ROW_PX / 2) this.#isFollowing = true;
    else if (scrollTop < this.#scrollTop) this.#isFollowing = false;
    this.#scrollTop = scrollTop;
    this.#schedule();
  }

  #schedule() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #draw() {
    const total = (this.#matches ?? this.#lines).length;
    const [count, skipped] = [Math.min(total, MAX_ROWS), Math.max(0, total - MAX_ROWS)];
    this.note.textContent = total ? "" : this.#lines.length ? "No line matches the filter." : this.#whyNone;
    this.toEnd.hidden = this.#isFollowing;
    this.sheet.style.height = `${count * ROW_PX}px`;
    this.sheet.style.setProperty("--digits", String(this.#lines.length).length);
    if (this.#isFollowing) {
      this.scroller.scrollTop = this.scroller.scrollHeight;
      this.#scrollTop = this.scroller.scrollTop;
    }

    const first = Math.max(0, Math.floor(this.scroller.scrollTop / ROW_PX) - SPARE_ROWS);
    const last = Math.min(count, first + Math.ceil(this.scroller.clientHeight / ROW_PX) + 2 * SPARE_ROWS);
    const rows = new Map();
    for (let place = first + skipped; place < last + skipped; place++) {
      const index = this.#matches?.[place] ?? place;
      rows.set(index, this.#rows.get(index) ?? element("div.line", { "data-number": index + 1 }, this.#lines[index]));
    }
    // Rows that stay are left in place, so that a selection survives new lines.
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
