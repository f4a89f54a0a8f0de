// What a Publish button shows. It does no I/O.

import { type Deployment, DeploymentState, FailureKind, Operation } from "./gen/shiponce/v1/deployment_pb.js";
import { changesLiveRelease } from "./operations.js";
import type { Outcome } from "./results.js";
import { isTerminal } from "./timeline.js";

/**
 * What became of this button's last press. Only a deployment that has this button's change, whoever started it, makes
 * it "succeeded" or "failed".
 *
 * "not_included" means that a deployment with other inputs ran instead, so the user must press again.
 */
export type PublishStatus = "idle" | "publishing" | "succeeded" | "failed" | "cancelled" | "not_included" | "error";

export interface ButtonState {
  status: PublishStatus;
  /** Where the app is live, or "" if it is not. It is always an http or https URL. */
  url: string;
  /** The deployment that is being followed or was followed last, whoever started it. */
  deployment?: Deployment;
  /** The last 5,000 lines of that deployment's log. */
  lines: readonly string[];
  /** True while that deployment runs, if it changes what is live and is not known to have this button's change. */
  othersPublishing: boolean;
  /** False while the client is retrying during an outage. */
  connected: boolean;
  /** How the last press's deployment ended. */
  outcome?: Outcome;
  /** Why the last press failed, or why the app cannot be read. */
  error?: Error;
}

export const INITIAL_STATE: ButtonState = {
  status: "idle",
  url: "",
  lines: [],
  othersPublishing: false,
  connected: true,
};

const CHECK_THE_DATA = "Check the app's data before you publish again.";

export function statusOf({ succeeded, sameInputs, deployment }: Outcome): PublishStatus {
  if (succeeded) return "succeeded";
  if (!sameInputs) return "not_included";
  return deployment.state === DeploymentState.CANCELLED ? "cancelled" : "failed";
}

/** A sentence in English for the user. It may quote what a build printed, so show it as text. */
export function messageOf({ status, deployment, othersPublishing, connected, outcome, error }: ButtonState): string {
  if (error) return error.message;
  if (!connected) return "Reconnecting…";
  switch (status) {
    case "publishing":
      if (othersPublishing) return "Another change is being published.";
      if (deployment && !changesLiveRelease(deployment.operation) && !isTerminal(deployment.state)) {
        return "The app is busy with a preview, a domain or its data.";
      }
      if (deployment?.state === DeploymentState.QUEUED) return "Waiting for another publish to end…";
      if (deployment?.state === DeploymentState.BUILDING) return "Building…";
      return deployment?.state === DeploymentState.RELEASING ? "Releasing…" : "Publishing…";
    case "succeeded":
      return "Published.";
    case "failed": {
      const failure = outcome?.deployment.failure;
      if (failure?.releaseStepCutOff) {
        return `The release step was cut off. ${CHECK_THE_DATA} ${failure.message}`;
      }
      const whose =
        failure?.kind === FailureKind.PLATFORM ? "The platform failed, not your app." : "Publishing failed.";
      return `${whose} ${failure?.message ?? ""}`;
    }
    case "cancelled":
      return "Publishing was cancelled.";
    case "not_included": {
      const other = outcome?.deployment;
      // A preview's release step never touches the live data.
      if (other?.failure?.releaseStepCutOff && other.operation !== Operation.PREVIEW) {
        return `Another change ran instead of yours, and its release step was cut off. ${CHECK_THE_DATA}`;
      }
      return "Another change ran instead of yours. Publish again to include yours.";
    }
    default:
      return othersPublishing ? "Another change is being published." : "";
  }
}

/** A back end may report any text as a URL, and pages make links of these. */
export function webUrl(url: string): string {
  return /^https?:\/\//i.test(url) ? url : "";
}
