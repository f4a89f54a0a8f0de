// Shows the stages of a deployment, with their durations. Their order comes from the events, never from timestamps.

import { element, setChildren } from "./dom.js";
import { isTerminal } from "./follow.js";
import { toneIcon } from "./widgets.js";
import { duration } from "./format.js";

const ORDER = ["queued", "building", "releasing"];
const NAMES = { queued: "Queue", building: "Build", releasing: "Release" };
const SCREEN_READER_LABELS = { good: "done", bad: "failed", quiet: "cancelled", busy: "running", todo: "not reached" };

export function stages(signal) {
  const node = element("ol.stages", { "aria-label": "Stages" });
  const stateChanges = [];
  let deployment = null;
  let updateTimer = null; // redraws the elapsed time of the running stage

  function stage(state) {
    const index = stateChanges.findIndex((change) => change.state === state);
    const [start, end] = index < 0 ? [] : stateChanges.slice(index);
    let tone = "todo";
    // The deployment's state may be newer than the log. Use it first, so that a finished stage shows no spinner while
    // its lines are still loading.
    if (state === deployment.state) tone = "busy";
    else if (deployment.state === "succeeded" || ORDER.indexOf(state) < ORDER.indexOf(deployment.state)) tone = "good";
    else if (end) tone = { failed: "bad", cancelled: "quiet" }[end.state] ?? "good";
    const time = element("span.muted.time", end ? duration(end.time - start.time) : "–");
    if (tone === "busy" && start) updateTimer = () => (time.textContent = duration(Date.now() - start.time));
    return step(tone, deployment.operation === "delete" && state === "releasing" ? "Remove" : NAMES[state], time);
  }

  function step(tone, name, time) {
    const label = element(
      "span.about",
      element("strong", name),
      element("span.visually-hidden", SCREEN_READER_LABELS[tone]),
      time,
    );
    return element(`li.${tone}`, toneIcon(tone), label);
  }

  function update(updated, events) {
    const newChanges = events
      .filter((event) => event.stateChange)
      .map(({ time, stateChange }) => ({ time, ...stateChange }));
    if (!newChanges.length && updated.state === deployment?.state) return;
    stateChanges.push(...newChanges);
    deployment = updated;
    updateTimer = null;
    const expectedStates = updated.operation === "publish" ? ["building", "releasing"] : ["releasing"];
    const states = ORDER.filter((state) =>
      [updated.state, ...expectedStates, ...stateChanges.map((each) => each.state)].includes(state),
    );
    const endTime = updated.endTime ?? stateChanges.find((change) => isTerminal(change.state))?.time;
    const hasSucceeded = updated.state === "succeeded";
    const total = element(
      "span.muted.time",
      hasSucceeded && endTime ? `${duration(endTime - updated.createTime)} in all` : "–",
    );
    setChildren(
      node,
      states.map(stage),
      step(hasSucceeded ? "good" : "todo", ["delete", "suspend"].includes(updated.operation) ? "Offline" : "Online", total),
    );
    updateTimer?.();
  }

  const timer = setInterval(() => updateTimer?.(), 100);
  signal.addEventListener("abort", () => clearInterval(timer));
  return { node, update };
}
