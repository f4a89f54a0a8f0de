// One deployment, followed to its end: its state, stages, outcome and log.

import { signedOutBy, storedToken } from "./api.js";
import { element, fill } from "./dom.js";
import { followDeployment, isTerminal, Problem } from "./follow.js";
import { logPanel } from "./log-panel.js";
import { stages } from "./stages.js";
import {
  badge,
  button,
  connectionLight,
  emptyState,
  notice,
  siteLink,
  skeleton,
  stateLook,
  timeAgo,
} from "./widgets.js";
import { operationName, shortId, sourceName } from "./words.js";

const FAILURES = {
  build: ["The build failed", "Fix the source, then publish again."],
  unhealthy: ["The app did not become healthy", "Fix the source, then publish again."],
  platform: ["The platform failed, not your app", "Publish again unchanged."],
  abandoned: ["A newer publish took over", ""],
};

export function deploymentCard(projectId, deploymentId, { signal, onCancel, onPick }) {
  const node = element("section.card.deployment", { "aria-label": "Deployment" }, skeleton(6));
  const [head, outcome] = [element("header.card-head"), element("div.outcome")];
  const spoken = element("p.unseen", { role: "status" });
  const [steps, logs] = [stages(signal), logPanel(projectId, deploymentId, signal)];
  let [deployment, isLive] = [null, false];

  function draw() {
    const { id, state, source, requestedBy, createTime, restoredDeploymentId } = deployment;
    const [label, tone] = stateLook(state);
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
    fill(head, element("div", element("div.title", title, badge(label, tone)), about), cancel);
    fill(outcome, outcomeOf(deployment, isLive, onPick));
    spoken.textContent = `Deployment ${shortId(id)}: ${label}`;
    node.dataset.id = id;
    node.dataset.state = state;
  }

  function onUpdate({ deployment: now, events }) {
    if (now.projectId !== projectId) throw new Problem({ message: `It belongs to the app ${now.projectId}.` });
    const before = deployment;
    deployment = now;
    if (!before) fill(node, head, steps.node, outcome, logs.node, spoken);
    if (now.state !== before?.state) draw();
    steps.update(now, events);
    const lines = events.filter((event) => event.line !== undefined).map((event) => event.line);
    logs.add(lines, whyNoLines(now, events));
  }

  followDeployment(deploymentId, { token: storedToken, signal, onUpdate, onConnection: connectionLight(signal) }).catch(
    (problem) => {
      if (signal.aborted) return;
      const latest = button("Show the latest", () => onPick(null));
      fill(
        node,
        emptyState("alert", "This deployment cannot be shown", element("p", signedOutBy(problem).message), latest),
      );
    },
  );

  function setLive(value) {
    if (value === isLive) return;
    isLive = value;
    if (deployment) draw();
  }

  return { node, setLive };
}

function whyNoLines({ logExpired, state }, events) {
  if (logExpired) return "This log is no longer kept.";
  if (isTerminal(events.at(-1)?.stateChange?.state)) return "This deployment printed nothing.";
  return isTerminal(state) ? "Loading the log…" : "Waiting for output…";
}

function outcomeOf({ state, operation, url, failure, replacedBy }, isLive, onPick) {
  const successor = replacedBy && button("Show the newer one", () => onPick(replacedBy));
  if (state === "succeeded") return isLive && notice("good", "This release is live", "", url && siteLink(url));
  if (state === "cancelled") {
    return notice(
      "quiet",
      replacedBy ? "Replaced by a newer deployment" : "Cancelled",
      "It never went live.",
      successor,
    );
  }
  if (state !== "failed") return null;
  const words = FAILURES[failure?.kind] ?? FAILURES.platform;
  const advice = words === FAILURES.platform && operation !== "publish" ? `Try the ${operation} again.` : words[1];
  return notice("bad", `${words[0]}. ${advice}`, failure?.message, successor);
}
