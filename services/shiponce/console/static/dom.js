// Builds DOM elements. A string always becomes a text node and is never parsed as HTML, which the page's content
// security policy also forbids.

/** `element("a.button", {href, onclick}, "text", child)`. Children that are null, false or "" are left out. */
export function element(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...rest.flat().filter(Boolean));
  return node;
}

/** Replaces a node's children. Focus moves to the new child with the same data-key, for the sake of keyboard users. */
export function setChildren(node, ...children) {
  const hadFocus = node !== document.activeElement && node.contains(document.activeElement);
  const key = document.activeElement?.dataset.key;
  node.replaceChildren(...children.flat().filter(Boolean));
  if (!hadFocus) return;
  if (!node.hasAttribute("tabindex")) node.tabIndex = -1;
  const sameChild = [...node.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  (sameChild ?? node).focus({ preventScroll: true });
}

const ICONS = {
  alert: "M12 7v6M12 17v.1",
  check: "M6 12.5l4 4 8-9",
  cross: "M7 7l10 10M17 7L7 17",
  dash: "M7 12h10",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7 10l5 5 5-5M5 20h14",
  external: "M8 16l9-9M9 7h8v8",
  folder: "M3 6h6l2 2.5h10V19H3z",
  info: "M12 11v6M12 7v.1",
  upload: "M12 15V4M7 9l5-5 5 5M5 15v5h14v-5",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}
