// One app. It shows whichever deployment is running or ended last, unless the reader has picked one from the history.

import { signedOutBy, storedToken } from "./api.js";
import { changes } from "./changes.js";
import { deploymentCard } from "./deployment-card.js";
import { element, fill } from "./dom.js";
import { followApp } from "./follow.js";
import { historyCard } from "./history-card.js";
import { publishForm } from "./publish-form.js";
import { appBadges, button, connectionLight, emptyState, notice, siteLink, skeleton } from "./widgets.js";

export function appPage(projectId, session, signal) {
  document.title = `${projectId} · shiponce`;
  const mayPublish = session.scope !== "watch";
  const [badges, where] = [element("div.badges"), element("p.muted", "\u00a0")];
  const [detail, elsewhere] = [element("div.detail", element("div.card", skeleton(6))), element("div.notices")];
  let overview = null;
  let picked = new URLSearchParams(location.search).get("deployment");
  let latest = null;
  let shown = null;

  const actions = changes(projectId, () => pick(null));
  const form = mayPublish && publishForm({ title: "Publish", session, signal, onPublish: actions.publish });
  const past = historyCard(projectId, { onPick: pick, onRollback: mayPublish && actions.rollback });

  function pick(id) {
    picked = id === latest ? null : id;
    history.replaceState(null, "", picked ? `?deployment=${encodeURIComponent(picked)}` : location.pathname);
    if (overview) draw();
  }

  function show(id) {
    if (shown && shown.id === id) return;
    shown?.stop.abort();
    shown = { id, stop: new AbortController() };
    const options = {
      signal: AbortSignal.any([signal, shown.stop.signal]),
      onCancel: mayPublish && actions.cancel,
      onPick: pick,
    };
    if (id) shown.card = deploymentCard(projectId, id, options);
    fill(detail, shown.card?.node ?? element("div.card", nothingYet(mayPublish)));
  }

  function draw() {
    const { app } = overview;
    const running = app?.runningDeploymentId;
    show(picked ?? latest);
    shown.card?.setLive(app?.liveDeploymentId === shown.id);
    past.update(overview, shown.id);
    fill(badges, appBadges(app));
    fill(where, app?.url ? siteLink(app.url) : "No release yet");
    const follow = button("Follow it", () => pick(null));
    fill(elsewhere, running && running !== shown.id && notice("info", "Another deployment is running", "", follow));
    document.title = `${running ? "Publishing " : ""}${projectId} · shiponce`;
  }

  function onUpdate(now) {
    latest = now.app?.runningDeploymentId || lastToEnd(now.deployments);
    overview = now;
    if (form) form.offerAgain(now.deployments.find((each) => each.operation === "publish"));
    actions.update(now);
    draw();
  }

  const columns = element("div.columns.app-columns", detail, element("div.side", form?.node, past.node));
  followApp(projectId, { token: storedToken, signal, onUpdate, onConnection: connectionLight(signal) }).catch(
    (problem) => {
      if (signal.aborted) return;
      const back = element("a.button", { href: "/" }, "Back to the apps");
      const state = emptyState("alert", "This app cannot be shown", element("p", signedOutBy(problem).message), back);
      columns.replaceWith(element("div.card", state));
    },
  );

  const title = element("div.title", element("a.crumb", { href: "/" }, "Apps"), element("h1", projectId), badges);
  return [element("header.page-head", element("div", title, where)), actions.node, elsewhere, columns];
}

/** Not always the newest, which may have been cancelled while it waited. */
function lastToEnd(newestFirst) {
  const end = ({ endTime }) => endTime ?? Infinity;
  return newestFirst.reduce((last, each) => (end(each) > end(last) ? each : last), newestFirst[0])?.id ?? null;
}

function nothingYet(mayPublish) {
  const how = mayPublish ? "Drop a folder anywhere on this page. " : "";
  const text = element("p", `${how}A publish from another tab, a terminal or an agent shows up here as it starts.`);
  return emptyState("upload", "Nothing published yet", text);
}
