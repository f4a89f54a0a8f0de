// The card that lists an app's deployments, newest first.

import { appPath, requestWithRetries } from "./api.js";
import { element, setChildren } from "./dom.js";
import { badge, button, toneIcon, notice, skeleton, stateLabelAndTone, timeAgo } from "./widgets.js";
import { operationName, shortId } from "./format.js";

export function historyCard(projectId, { onPick, onRollback }) {
  const body = element("div.history-body", skeleton(3));
  let overview = null; // the app, with the first page of its deployments
  let shownId = null;
  let older = null; // the later pages that the user has loaded, joined into one
  let problem = null;

  function row(deployment) {
    const { id, state, requestedBy, createTime, retained } = deployment;
    const [label, tone] = stateLabelAndTone(state);
    const isLive = id === overview.app.liveDeploymentId;
    const open = element(
      "button.entry",
      { type: "button", "data-key": id, "aria-current": id === shownId && "true", onclick: () => onPick(id) },
      toneIcon(tone),
      element(
        "span.about",
        element("span", element("strong", operationName(deployment)), " ", element("span.id", shortId(id))),
        element(
          "span.muted",
          element(state === "succeeded" ? "span.visually-hidden" : "span", `${label} · `),
          timeAgo(createTime),
          requestedBy && ` · ${requestedBy}`,
        ),
      ),
    );
    const attributes = { kind: "small", "data-key": `back-${id}`, "aria-label": `Roll back to ${shortId(id)}` };
    const rollbackButton =
      onRollback &&
      retained &&
      !hasLiveRelease(deployment) &&
      button("Roll back", () => onRollback(deployment), attributes);
    return element("li", open, isLive ? badge("Live", "good") : rollbackButton);
  }

  const allDeployments = () => [...overview.deployments, ...(older?.deployments ?? [])];

  /** Whether this deployment's release is the live one. A rollback or rename reuses an earlier deployment's release. */
  function hasLiveRelease({ id, restoredDeploymentId }) {
    const live = allDeployments().find((each) => each.id === overview.app.liveDeploymentId);
    return (restoredDeploymentId || id) === (live?.restoredDeploymentId || overview.app.liveDeploymentId);
  }

  async function loadOlder() {
    const overviewAtStart = overview;
    const olderAtStart = older;
    try {
      const page = await requestWithRetries(
        `${appPath(projectId)}/deployments?pageToken=${encodeURIComponent((older ?? overview).nextPageToken)}`,
      );
      // If the list changed during the request, this page may no longer follow on from it.
      if (overviewAtStart === overview && olderAtStart === older)
        older = { ...page, deployments: [...(older?.deployments ?? []), ...page.deployments] };
      problem = null;
    } catch (error) {
      problem = error;
    }
    draw();
  }

  function draw() {
    if (!overview.deployments.length) return setChildren(body, element("p.muted.none", "No deployments yet."));
    const more = (older ?? overview).nextPageToken && button("Show older", loadOlder, { kind: "plain.more" });
    setChildren(
      body,
      element("ol.history", allDeployments().map(row)),
      problem && notice("bad", problem.message),
      more,
    );
  }

  return {
    node: element("section.card.history-card", { "aria-label": "History" }, element("h2", "History"), body),
    update(updated, id) {
      // If the first page now ends at another deployment, the older pages would leave a gap, so drop them.
      if (updated.nextPageToken !== overview?.nextPageToken) older = null;
      overview = updated;
      shownId = id;
      draw();
    },
  };
}
