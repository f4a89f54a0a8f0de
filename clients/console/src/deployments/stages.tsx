// Shows the stages of a deployment, with their durations. Their order comes from the events, never from timestamps.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { type Deployment, DeploymentState, Operation } from "shiponce-client";
import type { DeploymentView } from "../following/deployment-feed.js";
import { duration, toMs } from "../format.js";
import { Mark, type Tone } from "../widgets/basics.js";

const { QUEUED, BUILDING, RELEASING, SUCCEEDED, FAILED, CANCELLED } = DeploymentState;
const ORDER = [QUEUED, BUILDING, RELEASING];

// The names of the releasing stage and of the end. Any other operation only applies a change.
const NAMES: Partial<Record<Operation, [string, string]>> = {
  [Operation.PUBLISH]: ["Release", "Online"],
  [Operation.ROLLBACK]: ["Release", "Online"],
  [Operation.PROMOTE]: ["Release", "Online"],
  [Operation.RENAME]: ["Release", "Online"],
  [Operation.RESUME]: ["Release", "Online"],
  [Operation.PREVIEW]: ["Start", "Ready"],
  [Operation.DELETE]: ["Remove", "Offline"],
  [Operation.SUSPEND]: ["Stop", "Offline"],
};
const SCREEN_READER_LABELS: Partial<Record<Tone, string>> = {
  good: "done",
  bad: "failed",
  quiet: "cancelled",
  busy: "running",
  todo: "not reached",
};

export function Stages({ deployment, changes }: { deployment: Deployment; changes: DeploymentView["changes"] }) {
  const { operation, state, createTime, endTime } = deployment;
  const [releaseName, endName] = NAMES[operation] ?? ["Apply", "Done"];
  const builds = operation === Operation.PUBLISH || operation === Operation.PREVIEW;
  const reached = [state, builds ? BUILDING : RELEASING, RELEASING, ...changes.map((change) => change.state)];

  function stage(stageState: DeploymentState) {
    const index = changes.findIndex((change) => change.state === stageState);
    const [start, end] = index < 0 ? [] : changes.slice(index);
    let tone: Tone = "todo";
    // The deployment's state may be newer than the log. It comes first, so that a finished stage shows no spinner while
    // its lines are still loading.
    if (stageState === state) tone = "busy";
    else if (state === SUCCEEDED || ORDER.indexOf(stageState) < ORDER.indexOf(state)) tone = "good";
    else if (end) tone = end.state === FAILED ? "bad" : end.state === CANCELLED ? "quiet" : "good";
    const name = stageState === QUEUED ? "Queue" : stageState === BUILDING ? "Build" : releaseName;
    let time = <>{start && end ? duration(end.ms - start.ms) : "–"}</>;
    if (tone === "busy" && start) time = <Elapsed sinceMs={start.ms} />;
    return <Stage key={stageState} tone={tone} name={name} time={time} />;
  }

  const total = state === SUCCEEDED && createTime && endTime && duration(toMs(endTime) - toMs(createTime));
  return (
    <ol class="stages" aria-label="Stages">
      {ORDER.filter((each) => reached.includes(each)).map(stage)}
      <Stage tone={state === SUCCEEDED ? "good" : "todo"} name={endName} time={total ? `${total} in all` : "–"} />
    </ol>
  );
}

function Stage({ tone, name, time }: { tone: Tone; name: string; time: ComponentChildren }) {
  return (
    <li class={tone}>
      <Mark tone={tone} />
      <span class="about">
        <strong>{name}</strong>
        <span class="visually-hidden">{SCREEN_READER_LABELS[tone]}</span>
        <span class="muted time">{time}</span>
      </span>
    </li>
  );
}

function Elapsed({ sinceMs }: { sinceMs: number }) {
  const [now, setNow] = useState(() => Date.now());
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 200);
    return () => clearInterval(timer);
  }, []);
  return <>{duration(now - sinceMs)}</>;
}
