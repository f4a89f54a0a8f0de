// The small pieces that every page uses.

import { element, fill, icon } from "./dom.js";
import { ago } from "./words.js";

const STATES = {
  queued: ["Queued", "waiting"],
  building: ["Building", "busy"],
  releasing: ["Releasing", "busy"],
  succeeded: ["Succeeded", "good"],
  failed: ["Failed", "bad"],
  cancelled: ["Cancelled", "quiet"],
};
const TONE_ICONS = { good: "check", bad: "cross", quiet: "dash", info: "info", warn: "alert" };

export const stateLook = (state) => STATES[state] ?? ["In progress", "busy"];
export const badge = (label, tone) => element(`span.badge.${tone}`, label);
export const mark = (tone) => element(`span.mark.${tone}`, TONE_ICONS[tone] && icon(TONE_ICONS[tone]));

export function appBadges(app) {
  const busy = app?.runningDeploymentId && badge("Publishing", "busy");
  return [app?.url ? badge("Live", "good") : !busy && badge("Not live", "quiet"), busy];
}

export function button(label, onclick, { kind = "", glyph, ...attributes } = {}) {
  const all = { type: "button", "data-key": label, onclick, ...attributes };
  return element(`button.button.${kind}`, all, glyph && icon(glyph), label);
}

/** A link only if it is http or https: the URL is a back end's word. */
export function siteLink(url) {
  if (!/^https?:\/\//i.test(url)) return element("span", url);
  const attributes = { href: url, target: "_blank", rel: "noopener noreferrer", "data-key": url };
  return element("a.site", attributes, element("span", url.replace(/^https?:\/\/|\/$/gi, "")), icon("external"));
}

export function notice(tone, title, text, ...actions) {
  return element(
    `div.notice.${tone}`,
    { role: tone === "bad" ? "alert" : null },
    mark(tone),
    element("div.notice-text", element("strong", title), text && element("p", text)),
    actions.some(Boolean) && element("div.actions", actions),
  );
}

export function emptyState(glyph, title, ...text) {
  return element("div.empty", element("span.emblem", icon(glyph)), element("h2", title), text);
}

export function skeleton(rows) {
  const bars = Array.from({ length: rows }, () => element("div"));
  return element("div.skeleton", { role: "status", "aria-label": "Loading" }, bars);
}

export function timeAgo(time) {
  const date = new Date(time);
  return element("time", { datetime: date.toISOString(), title: date.toLocaleString() }, ago(time));
}

setInterval(() => {
  for (const each of document.querySelectorAll("time")) each.textContent = ago(Date.parse(each.dateTime));
}, 20_000);

const outages = new Set();

/** Gives an onConnection callback. The top bar says "Reconnecting" while any of them reports an outage. */
export function connectionLight(signal) {
  const report = (isUp) => {
    outages[isUp || signal.aborted ? "delete" : "add"](report);
    fill(document.querySelector("#connection"), outages.size > 0 && badge("Reconnecting…", "warn"));
  };
  signal.addEventListener("abort", () => report(true));
  return report;
}

/** Resolves to true if the person agrees. */
export function confirmed(title, text, action) {
  const dialog = element(
    "dialog.card",
    { "aria-label": title },
    element("h2", title),
    element("p.muted", text),
    element(
      "div.actions",
      button("Cancel", () => dialog.close()),
      button(action, () => dialog.close("yes"), { kind: "primary" }),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
