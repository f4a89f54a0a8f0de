// An app's deployments, newest first.

import { appPath, call } from "./api.js";
import { element, fill } from "./dom.js";
import { badge, button, mark, notice, skeleton, stateLook, timeAgo } from "./widgets.js";
import { operationName, shortId } from "./words.js";

export function historyCard(projectId, { onPick, onRollback }) {
  const body = element("div.history-body", skeleton(3));
  let [overview, shownId, older, problem] = [null, null, null, null];

  function row(deployment) {
    const { id, state, requestedBy, createTime, retained } = deployment;
    const [label, tone] = stateLook(state);
    const isLive = id === overview.app.liveDeploymentId;
    const open = element(
      "button.entry",
      { type: "button", "data-key": id, "aria-current": id === shownId && "true", onclick: () => onPick(id) },
      mark(tone),
      element(
        "span.about",
        element("span", element("strong", operationName(deployment)), " ", element("span.id", shortId(id))),
        element(
          "span.muted",
          element(state === "succeeded" ? "span.unseen" : "span", `${label} · `),
          timeAgo(createTime),
          requestedBy && ` · ${requestedBy}`,
        ),
      ),
    );
    const attributes = { kind: "small", "data-key": `back-${id}`, "aria-label": `Roll back to ${shortId(id)}` };
    const back =
      onRollback && retained && !servesNow(deployment) && button("Roll back", () => onRollback(deployment), attributes);
    return element("li", open, isLive ? badge("Live", "good") : back);
  }

  const all = () => [...overview.deployments, ...(older?.deployments ?? [])];

  /** A rollback or rename serves the release of an earlier deployment. */
  function servesNow({ id, restoredDeploymentId }) {
    const live = all().find((each) => each.id === overview.app.liveDeploymentId);
    return (restoredDeploymentId || id) === (live?.restoredDeploymentId || overview.app.liveDeploymentId);
  }

  async function loadOlder() {
    const [before, pages] = [overview, older];
    try {
      const page = await call(
        `${appPath(projectId)}/deployments?pageToken=${encodeURIComponent((older ?? overview).nextPageToken)}`,
      );
      if (before === overview && pages === older)
        older = { ...page, deployments: [...(older?.deployments ?? []), ...page.deployments] };
      problem = null;
    } catch (error) {
      problem = error;
    }
    draw();
  }

  function draw() {
    if (!overview.deployments.length) return fill(body, element("p.muted.none", "No deployments yet."));
    const more = (older ?? overview).nextPageToken && button("Show older", loadOlder, { kind: "plain.more" });
    fill(body, element("ol.history", all().map(row)), problem && notice("bad", problem.message), more);
  }

  return {
    node: element("section.card.history-card", { "aria-label": "History" }, element("h2", "History"), body),
    update(now, id) {
      // Older pages no longer join on once the first has moved.
      if (now.nextPageToken !== overview?.nextPageToken) older = null;
      [overview, shownId] = [now, id];
      draw();
    },
  };
}
