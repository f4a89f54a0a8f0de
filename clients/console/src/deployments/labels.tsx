// The words and colours for states and operations.

import { type App, DeploymentState, Operation } from "shiponce-client";
import { Badge, type Tone } from "../widgets/basics.js";

const STATES: Partial<Record<DeploymentState, { label: string; tone: Tone }>> = {
  [DeploymentState.QUEUED]: { label: "Queued", tone: "waiting" },
  [DeploymentState.BUILDING]: { label: "Building", tone: "busy" },
  [DeploymentState.RELEASING]: { label: "Releasing", tone: "busy" },
  [DeploymentState.SUCCEEDED]: { label: "Succeeded", tone: "good" },
  [DeploymentState.FAILED]: { label: "Failed", tone: "bad" },
  [DeploymentState.CANCELLED]: { label: "Cancelled", tone: "quiet" },
};

const OPERATIONS: Partial<Record<Operation, string>> = {
  [Operation.PUBLISH]: "Publish",
  [Operation.ROLLBACK]: "Rollback",
  [Operation.DELETE]: "Delete",
  [Operation.RENAME]: "Rename",
  [Operation.SUSPEND]: "Suspend",
  [Operation.RESUME]: "Resume",
  [Operation.PREVIEW]: "Preview",
  [Operation.PROMOTE]: "Promote",
  [Operation.REMOVE_PREVIEW]: "Preview removal",
  [Operation.ADD_DOMAIN]: "New domain",
  [Operation.REMOVE_DOMAIN]: "Domain removal",
  [Operation.IMPORT_DATA]: "Data import",
};

export const describeState = (state: DeploymentState) => STATES[state] ?? { label: "In progress", tone: "busy" };
export const operationName = (operation: Operation): string => OPERATIONS[operation] ?? "Change";

export const isLive = (app: App | undefined): boolean => Boolean(app?.url && !app.offline);

/** Whether the app is live, restricted or being changed. */
export function AppBadges({ app }: { app: App | undefined }) {
  return (
    <>
      {isLive(app) && <Badge tone="good">Live</Badge>}
      {app?.suspension && <Badge tone="bad">Suspended</Badge>}
      {!isLive(app) && !app?.suspension && !app?.runningDeploymentId && <Badge tone="quiet">Not live</Badge>}
      {app?.freeze && <Badge tone="info">Frozen</Badge>}
      {app?.runningDeploymentId && <Badge tone="busy">Deploying</Badge>}
    </>
  );
}
