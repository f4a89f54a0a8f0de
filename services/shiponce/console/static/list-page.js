// The page that lists the apps, with the form that publishes a new one.

import { appPath, requestWithRetries, isInternalError, poll, request, signOutIfUnauthenticated } from "./api.js";
import { savePublishForAppPage } from "./actions.js";
import { element, setChildren } from "./dom.js";
import { publishForm } from "./publish-form.js";
import { appBadges, askToConfirm, connectionIndicator, emptyState, notice, siteLink, skeleton } from "./widgets.js";
import { count } from "./format.js";

export function listPage(session, signal) {
  document.title = "Apps · shiponce";
  const pageToken = new URLSearchParams(location.search).get("page") ?? "";
  const list = element("section.card", { "aria-label": "Apps" }, skeleton(4));
  const total = element("p.muted", "\u00a0");
  const filter = element("input.filter", {
    type: "search",
    placeholder: "Filter apps",
    "aria-label": "Filter apps",
    hidden: true,
    oninput: draw,
  });
  const onConnection = connectionIndicator(signal);
  let page;

  function draw() {
    if (!page) return;
    const filterText = filter.value.trim().toLowerCase();
    const apps = page.apps.filter((app) => `${app.projectId} ${app.url}`.toLowerCase().includes(filterText));
    const isPaged = pageToken || page.nextPageToken;
    const next =
      page.nextPageToken &&
      element("a.more", { href: `/?page=${encodeURIComponent(page.nextPageToken)}` }, "Next page");
    filter.hidden = !page.apps.length;
    total.textContent = page.apps.length ? count(page.apps.length, "app") + (isPaged ? " on this page" : "") : "\u00a0";
    if (!page.apps.length) setChildren(list, noAppsYet(session));
    else if (!apps.length)
      setChildren(list, emptyState("folder", "No app matches", element("p", "Try a shorter filter.")), next);
    else setChildren(list, element("ul.apps", apps.map(row)), next);
  }

  poll(async () => {
    try {
      const updated = await request(`apps?pageToken=${encodeURIComponent(pageToken)}`);
      onConnection(true);
      if (JSON.stringify(updated) === JSON.stringify(page)) return;
      page = updated;
      draw();
    } catch (problem) {
      if (signOutIfUnauthenticated(problem).status === 503) onConnection(false);
      if (isInternalError(problem)) page = null; // The list is out of date, so the error takes its place.
      if (!page) setChildren(list, notice("bad", "The apps cannot be listed", problem.message));
    }
  }, signal);

  const form = session.scope !== "watch" && newAppForm(session, signal);
  return [
    element("header.page-head", element("div", element("h1", "Apps"), total), filter),
    element("div.columns.list-columns", list, form),
  ];
}

function row(app) {
  const link = element("a.name", { href: `/${appPath(app.projectId)}`, "data-key": app.projectId }, app.projectId);
  const siteUrl = app.url ? siteLink(app.url) : element("span.muted", "No release yet");
  const initial = element("span.initial", { "aria-hidden": "true" }, app.projectId[0]);
  return element("li", initial, element("div.about", link, siteUrl), element("div.badges", appBadges(app)));
}

function noAppsYet(session) {
  if (session.scope === "watch")
    return emptyState("folder", "No apps yet", element("p", "It will appear here once it is published."));
  const text = element("p", "Drop a folder anywhere on this page, or run this in an app's folder:");
  return emptyState("upload", "Publish your first app", text, element("code.command", "shiponce publish"));
}

function newAppForm(session, signal) {
  const name = element("input", {
    id: "name",
    required: true,
    pattern: "\\s*[A-Za-z0-9_][A-Za-z0-9_.:@\\-]{0,127}\\s*",
    title: "Letters, digits and hyphens, with no spaces.",
    placeholder: "my-app",
    autocomplete: "off",
    autocapitalize: "none",
    spellcheck: "false",
    value: session.projectId,
    readonly: Boolean(session.projectId),
  });
  let suggested = "";

  function onChosen(fileName) {
    const unaccented = fileName
      .replace(/\.(zip|tgz|tar(\.gz)?)$/i, "")
      .normalize("NFKD")
      .replace(/\p{M}/gu, "")
      .toLowerCase();
    // Suggest a name, unless the user has typed one.
    if (name.value === suggested)
      name.value = suggested = unaccented
        .replace(/[^a-z0-9]+/g, "-")
        .slice(0, 63)
        .replace(/^-|-$/g, "");
    name.focus();
  }

  async function confirmStart() {
    const app = await requestWithRetries(appPath(name.value.trim())).catch((problem) =>
      problem.status === 404 ? null : Promise.reject(problem),
    );
    if (!app?.url || session.projectId) return true;
    return askToConfirm(
      `Replace ${app.projectId}?`,
      "An app with this name is live. These files will become its next release.",
      "Replace",
    );
  }

  function onPublish({ source }) {
    savePublishForAppPage(name.value.trim(), source);
    location.assign(`/${appPath(name.value.trim())}`);
  }

  const fields = element("div.field", element("label", { for: "name" }, "Name"), name);
  const title = session.projectId ? "Publish" : "New app";
  return publishForm({ title, session, signal, fields, onChosen, confirmStart, onPublish }).node;
}
