// Makes the element for one line of a log.

import { looksLikeError, splitAtMatches } from "./matching.js";

/** The style sheet shows the line's number, so that the number is never selected or copied with the text. */
export function lineElement(text: string, number: number, pattern: RegExp | undefined, address?: string): HTMLElement {
  const gutter = document.createElement(address ? "a" : "span");
  gutter.className = "line-number";
  gutter.dataset.number = String(number);
  if (address)
    Object.assign(gutter, { href: address, title: `Link to line ${number}`, tabIndex: -1, draggable: false });

  const content = document.createElement("span");
  content.className = "line-text";
  splitAtMatches(text, pattern).forEach((part, index) => {
    if (part) content.append(index % 2 ? Object.assign(document.createElement("mark"), { textContent: part }) : part);
  });

  const line = document.createElement("div");
  line.className = looksLikeError(text) ? "line line-error" : "line";
  line.append(gutter, content);
  return line;
}
