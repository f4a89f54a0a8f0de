// Small components that every page uses. A `tone`, such as "good" or "bad", is a CSS class that sets the colour.

import { element, setChildren, icon } from "./dom.js";
import { ago } from "./format.js";

const STATES = {
  queued: ["Queued", "waiting"],
  building: ["Building", "busy"],
  releasing: ["Releasing", "busy"],
  succeeded: ["Succeeded", "good"],
  failed: ["Failed", "bad"],
  cancelled: ["Cancelled", "quiet"],
};
const TONE_ICONS = { good: "check", bad: "cross", quiet: "dash", info: "info", warn: "alert" };

export const stateLabelAndTone = (state) => STATES[state] ?? ["In progress", "busy"];
export const badge = (label, tone) => element(`span.badge.${tone}`, label);
export const toneIcon = (tone) => element(`span.mark.${tone}`, TONE_ICONS[tone] && icon(TONE_ICONS[tone]));

export function appBadges(app) {
  const busy = app?.runningDeploymentId && badge("Publishing", "busy");
  return [app?.url ? badge("Live", "good") : !busy && badge("Not live", "quiet"), busy];
}

export function button(label, onclick, { kind = "", iconName, ...attributes } = {}) {
  const all = { type: "button", "data-key": label, onclick, ...attributes };
  return element(`button.button.${kind}`, all, iconName && icon(iconName), label);
}

/** Makes a link only for an http or https URL, because the URL comes from a back end and is not trusted. */
export function siteLink(url) {
  if (!/^https?:\/\//i.test(url)) return element("span", url);
  const attributes = { href: url, target: "_blank", rel: "noopener noreferrer", "data-key": url };
  return element("a.site", attributes, element("span", url.replace(/^https?:\/\/|\/$/gi, "")), icon("external"));
}

export function notice(tone, title, text, ...actions) {
  return element(
    `div.notice.${tone}`,
    { role: tone === "bad" ? "alert" : null },
    toneIcon(tone),
    element("div.notice-text", element("strong", title), text && element("p", text)),
    actions.some(Boolean) && element("div.actions", actions),
  );
}

export function emptyState(iconName, title, ...text) {
  return element("div.empty", element("span.emblem", icon(iconName)), element("h2", title), text);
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

/** Returns an onConnection callback. The top bar says "Reconnecting" while any of them reports an outage. */
export function connectionIndicator(signal) {
  const report = (isUp) => {
    outages[isUp || signal.aborted ? "delete" : "add"](report);
    setChildren(document.querySelector("#connection"), outages.size > 0 && badge("Reconnecting…", "warn"));
  };
  signal.addEventListener("abort", () => report(true));
  return report;
}

/** Shows a dialog, and resolves to true if the user confirms. */
export function askToConfirm(title, text, action) {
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
