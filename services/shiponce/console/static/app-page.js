// The page of one app. It shows the deployment that is running or ended last, unless the user picks another one.

import { signOutIfUnauthenticated, storedToken } from "./api.js";
import { appActions } from "./actions.js";
import { deploymentCard } from "./deployment-card.js";
import { element, setChildren } from "./dom.js";
import { followApp } from "./follow.js";
import { historyCard } from "./history-card.js";
import { publishForm } from "./publish-form.js";
import { appBadges, button, connectionIndicator, emptyState, notice, siteLink, skeleton } from "./widgets.js";

export function appPage(projectId, session, signal) {
  document.title = `${projectId} · shiponce`;
  const mayPublish = session.scope !== "watch";
  const badges = element("div.badges");
  const siteUrl = element("p.muted", "\u00a0");
  const detail = element("div.detail", element("div.card", skeleton(6)));
  const runningNotice = element("div.notices");
  let overview = null; // the last {app, deployments, nextPageToken} from followApp
  let pickedId = new URLSearchParams(location.search).get("deployment");
  let defaultId = null; // the deployment to show if the user has chosen none
  let shown = null; // {id, stop, card} of the deployment that is on the page

  const actions = appActions(projectId, () => pick(null));
  const form = mayPublish && publishForm({ title: "Publish", session, signal, onPublish: actions.publish });
  const historyPanel = historyCard(projectId, { onPick: pick, onRollback: mayPublish && actions.rollback });

  function pick(id) {
    pickedId = id === defaultId ? null : id;
    history.replaceState(null, "", pickedId ? `?deployment=${encodeURIComponent(pickedId)}` : location.pathname);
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
    setChildren(detail, shown.card?.node ?? element("div.card", noDeploymentsYet(mayPublish)));
  }

  function draw() {
    const { app } = overview;
    const running = app?.runningDeploymentId;
    show(pickedId ?? defaultId);
    shown.card?.setLive(app?.liveDeploymentId === shown.id);
    historyPanel.update(overview, shown.id);
    setChildren(badges, appBadges(app));
    setChildren(siteUrl, app?.url ? siteLink(app.url) : "No release yet");
    const follow = button("Follow it", () => pick(null));
    setChildren(
      runningNotice,
      running && running !== shown.id && notice("info", "Another deployment is running", "", follow),
    );
    document.title = `${running ? "Publishing " : ""}${projectId} · shiponce`;
  }

  function onUpdate(updated) {
    defaultId = updated.app?.runningDeploymentId || lastToEnd(updated.deployments);
    overview = updated;
    if (form) form.setLastPublish(updated.deployments.find((each) => each.operation === "publish"));
    actions.update(updated);
    draw();
  }

  const columns = element("div.columns.app-columns", detail, element("div.side", form?.node, historyPanel.node));
  followApp(projectId, { token: storedToken, signal, onUpdate, onConnection: connectionIndicator(signal) }).catch(
    (problem) => {
      if (signal.aborted) return;
      const back = element("a.button", { href: "/" }, "Back to the apps");
      const state = emptyState(
        "alert",
        "This app cannot be shown",
        element("p", signOutIfUnauthenticated(problem).message),
        back,
      );
      columns.replaceWith(element("div.card", state));
    },
  );

  const title = element("div.title", element("a.crumb", { href: "/" }, "Apps"), element("h1", projectId), badges);
  return [element("header.page-head", element("div", title, siteUrl)), actions.node, runningNotice, columns];
}

/** Returns the id of the deployment that ended last. That need not be the newest, which may have been cancelled. */
function lastToEnd(newestFirst) {
  const end = ({ endTime }) => endTime ?? Infinity;
  return newestFirst.reduce((last, each) => (end(each) > end(last) ? each : last), newestFirst[0])?.id ?? null;
}

function noDeploymentsYet(mayPublish) {
  const dropHint = mayPublish ? "Drop a folder anywhere on this page. " : "";
  const text = element(
    "p",
    `${dropHint}A publish from another tab, a terminal or an agent shows up here as it starts.`,
  );
  return emptyState("upload", "Nothing published yet", text);
}
