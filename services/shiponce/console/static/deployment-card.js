// The card that follows one deployment until it ends, and shows its state, stages, outcome and log.

import { signOutIfUnauthenticated, storedToken } from "./api.js";
import { element, setChildren } from "./dom.js";
import { followDeployment, isTerminal, Problem } from "./follow.js";
import { logPanel } from "./log-panel.js";
import { stages } from "./stages.js";
import {
  badge,
  button,
  connectionIndicator,
  emptyState,
  notice,
  siteLink,
  skeleton,
  stateLabelAndTone,
  timeAgo,
} from "./widgets.js";
import { operationName, shortId, sourceName } from "./format.js";

// A title and advice for each kind of failure.
const FAILURES = {
  build: ["The build failed", "Fix the source, then publish again."],
  unhealthy: ["The app did not become healthy", "Fix the source, then publish again."],
  platform: ["The platform failed, not your app", "Publish again unchanged."],
  abandoned: ["A newer publish took over", ""],
};

export function deploymentCard(projectId, deploymentId, { signal, onCancel, onPick }) {
  const node = element("section.card.deployment", { "aria-label": "Deployment" }, skeleton(6));
  const head = element("header.card-head");
  const outcome = element("div.outcome");
  const screenReaderStatus = element("p.visually-hidden", { role: "status" });
  const stageList = stages(signal);
  const logs = logPanel(projectId, deploymentId, signal);
  let deployment = null;
  let isLive = false;

  function draw() {
    const { id, state, source, requestedBy, createTime, restoredDeploymentId } = deployment;
    const [label, tone] = stateLabelAndTone(state);
    const from = restoredDeploymentId ? `release ${shortId(restoredDeploymentId)}` : source && sourceName(source);
    const title = element("h2", operationName(deployment), " ", element("span.id", { title: id }, shortId(id)));
    const about = element(
      "p.muted",
      "Started ",
      timeAgo(createTime),
      requestedBy && ` by ${requestedBy}`,
      from && ` from ${from}`,
    );
    const mayCancel = onCancel && ["queued", "building"].includes(state);
    const cancel = mayCancel && button("Cancel", () => onCancel(deployment), { "aria-label": "Cancel deployment" });
    setChildren(head, element("div", element("div.title", title, badge(label, tone)), about), cancel);
    setChildren(outcome, outcomeNotice(deployment, isLive, onPick));
    screenReaderStatus.textContent = `Deployment ${shortId(id)}: ${label}`;
    node.dataset.id = id;
    node.dataset.state = state;
  }

  function onUpdate({ deployment: updated, events }) {
    if (updated.projectId !== projectId) throw new Problem({ message: `It belongs to the app ${updated.projectId}.` });
    const previous = deployment;
    deployment = updated;
    if (!previous) setChildren(node, head, stageList.node, outcome, logs.node, screenReaderStatus);
    if (updated.state !== previous?.state) draw();
    stageList.update(updated, events);
    const lines = events.filter((event) => event.line !== undefined).map((event) => event.line);
    logs.add(lines, emptyLogMessage(updated, events));
  }

  followDeployment(deploymentId, {
    token: storedToken,
    signal,
    onUpdate,
    onConnection: connectionIndicator(signal),
  }).catch((problem) => {
    if (signal.aborted) return;
    const latest = button("Show the latest", () => onPick(null));
    setChildren(
      node,
      emptyState(
        "alert",
        "This deployment cannot be shown",
        element("p", signOutIfUnauthenticated(problem).message),
        latest,
      ),
    );
  });

  function setLive(value) {
    if (value === isLive) return;
    isLive = value;
    if (deployment) draw();
  }

  return { node, setLive };
}

function emptyLogMessage({ logExpired, state }, events) {
  if (logExpired) return "This log is no longer kept.";
  if (isTerminal(events.at(-1)?.stateChange?.state)) return "This deployment printed nothing.";
  return isTerminal(state) ? "Loading the log…" : "Waiting for output…";
}

function outcomeNotice({ state, operation, url, failure, replacedBy }, isLive, onPick) {
  const replacementButton = replacedBy && button("Show the newer one", () => onPick(replacedBy));
  if (state === "succeeded") return isLive && notice("good", "This release is live", "", url && siteLink(url));
  if (state === "cancelled") {
    return notice(
      "quiet",
      replacedBy ? "Replaced by a newer deployment" : "Cancelled",
      "It never went live.",
      replacementButton,
    );
  }
  if (state !== "failed") return null;
  if (failure?.releaseLost) return notice("bad", "That release is lost.", failure.message, replacementButton);
  const kind = FAILURES[failure?.kind] ? failure.kind : "platform";
  const [title, publishAdvice] = FAILURES[kind];
  const advice = kind === "platform" && operation !== "publish" ? `Try the ${operation} again.` : publishAdvice;
  return notice("bad", `${title}. ${advice}`, failure?.message, replacementButton);
}
