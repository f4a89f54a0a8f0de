// The stages of a deployment, with their durations. Times are for display; the order is that of the events.

import { element, fill } from "./dom.js";
import { isTerminal } from "./follow.js";
import { mark } from "./widgets.js";
import { duration } from "./words.js";

const ORDER = ["queued", "building", "releasing"];
const NAMES = { queued: "Queue", building: "Build", releasing: "Release" };
const SPOKEN = { good: "done", bad: "failed", quiet: "cancelled", busy: "running", todo: "not reached" };

export function stages(signal) {
  const node = element("ol.stages", { "aria-label": "Stages" });
  const changes = [];
  let deployment = null;
  let running = null;

  function stage(state) {
    const index = changes.findIndex((change) => change.state === state);
    const [start, end] = index < 0 ? [] : changes.slice(index);
    let tone = "todo";
    // The state shown may be ahead of the log. A stage that is over must not spin while its lines are still loading.
    if (state === deployment.state) tone = "busy";
    else if (deployment.state === "succeeded" || ORDER.indexOf(state) < ORDER.indexOf(deployment.state)) tone = "good";
    else if (end) tone = { failed: "bad", cancelled: "quiet" }[end.state] ?? "good";
    const time = element("span.muted.time", end ? duration(end.time - start.time) : "–");
    if (tone === "busy" && start) running = () => (time.textContent = duration(Date.now() - start.time));
    return step(tone, deployment.operation === "delete" && state === "releasing" ? "Remove" : NAMES[state], time);
  }

  function step(tone, name, time) {
    const label = element("span.about", element("strong", name), element("span.unseen", SPOKEN[tone]), time);
    return element(`li.${tone}`, mark(tone), label);
  }

  function update(now, events) {
    const entered = events
      .filter((event) => event.stateChange)
      .map(({ time, stateChange }) => ({ time, ...stateChange }));
    if (!entered.length && now.state === deployment?.state) return;
    changes.push(...entered);
    [deployment, running] = [now, null];
    const usual = now.operation === "publish" ? ["building", "releasing"] : ["releasing"];
    const states = ORDER.filter((state) => [now.state, ...usual, ...changes.map((each) => each.state)].includes(state));
    const endTime = now.endTime ?? changes.find((change) => isTerminal(change.state))?.time;
    const hasSucceeded = now.state === "succeeded";
    const total = element(
      "span.muted.time",
      hasSucceeded && endTime ? `${duration(endTime - now.createTime)} in all` : "–",
    );
    fill(
      node,
      states.map(stage),
      step(hasSucceeded ? "good" : "todo", now.operation === "delete" ? "Offline" : "Online", total),
    );
    running?.();
  }

  const timer = setInterval(() => running?.(), 100);
  signal.addEventListener("abort", () => clearInterval(timer));
  return { node, update };
}
