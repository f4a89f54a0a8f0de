// Shows how the live release is doing, and what it printed last.

import type { ComponentChildren } from "preact";
import { useCallback } from "preact/hooks";
import { type AppHealth, type CallOptions, HealthState } from "shiponce-client";
import { messageOf } from "../errors.js";
import type { Overview } from "../following/overview.js";
import { count, safeText } from "../format.js";
import { LogViewer } from "../log/log-viewer.js";
import { useQuery } from "../query.js";
import { useSession } from "../session/session.js";
import { Badge, type Tone } from "../widgets/basics.js";
import { isLive } from "./labels.js";

const REFRESH_MS = 2500;
const MAX_LINES = 1000;

const STATES: Partial<Record<HealthState, [string, Tone]>> = {
  [HealthState.STATIC]: ["Static site", "good"],
  [HealthState.RUNNING]: ["Running", "good"],
  [HealthState.WAITING]: ["Waiting to start", "waiting"],
  [HealthState.STARTING]: ["Starting", "waiting"],
  [HealthState.NOT_ANSWERING]: ["Not answering", "bad"],
  [HealthState.RESTARTING]: ["Restarting", "bad"],
  [HealthState.MISSING]: ["Missing", "bad"],
};

export function AppOutput({ overview: { projectId, app }, tabs }: { overview: Overview; tabs: ComponentChildren }) {
  const { client } = useSession();
  const load = useCallback(
    async (options: CallOptions) => {
      const [{ lines, notCollected }, { health }] = await Promise.all([
        client.call("getAppOutput", { projectId, maxLines: MAX_LINES }, options),
        client.call("getApp", { projectId, includeHealth: true }, options),
      ]);
      return { lines: lines.map(({ text }) => safeText(text)), notCollected, health };
    },
    [client, projectId],
  );
  const { value, error } = useQuery(load, REFRESH_MS);

  function emptyMessage(): string {
    if (!isLive(app))
      return "Nothing is live, so nothing runs. What a server printed as it failed to start is in its deployment's log.";
    if (error) return `The output cannot be read. ${messageOf(error)}`;
    if (!value) return "Loading the output…";
    if (value.notCollected) return "This platform does not collect what apps print.";
    if (value.health?.state === HealthState.STATIC) return "A static site runs no program, and so has no output.";
    return "The live release has printed nothing.";
  }

  return (
    <>
      {value?.health && <Health health={value.health} />}
      <LogViewer
        name="App output"
        lines={value?.lines ?? []}
        emptyMessage={emptyMessage()}
        fileName={`${projectId}-output.log`}
        tabs={tabs}
      />
    </>
  );
}

function Health({ health: { state, detail, crashRestarts, hangRestarts } }: { health: AppHealth }) {
  const [label, tone] = STATES[state] ?? ["Unknown", "quiet"];
  const restarts = [
    crashRestarts > 0 && `It has crashed ${count(crashRestarts, "time")}.`,
    hangRestarts > 0 && `It has hung ${count(hangRestarts, "time")}.`,
  ];
  return (
    <p class="health">
      <strong>The live release</strong>
      <Badge tone={tone}>{label}</Badge>
      <span class="muted">{[safeText(detail), ...restarts].filter(Boolean).join(" ")}</span>
    </p>
  );
}
