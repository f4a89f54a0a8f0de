// What a request for a deployment returns. Losing to another caller is a result, not an error.

import type { Deployment } from "./gen/shiponce/v1/deployment_pb.js";

/** The answer to a request for a deployment. It is plain JSON, so a backend can hand it to a page to follow. */
export interface Result {
  /** False if another deployment of the app is running, so that nothing was started. */
  started: boolean;
  /** The deployment to follow: the caller's own, or the one that is running. */
  deploymentId: string;
  /** False if that deployment lacks the caller's change, which then needs a publish after it. */
  sameInputs: boolean;
  /** True if the caller asked to queue or replace, and was given another caller's deployment with the same inputs. */
  joined: boolean;
  /** False if the caller asked for no slug. `follow` then accepts a replacement that has a different one. */
  namedSlug: boolean;
  /** False if the caller asked to keep the labels. `follow` then accepts a replacement that has different ones. */
  namedLabels: boolean;
  /** True if the caller asked for a preview. Only a preview can then have its change, and otherwise none can. */
  askedForPreview?: boolean;
}

/** The answer to a rollback. */
export interface RollbackResult extends Result {
  /** The variables whose values in that release differ from the app's. It is empty if nothing was started. */
  changedVariables: string[];
}

/** The answer to a promote. If nothing was started, its own two fields are empty and false. */
export interface PromoteResult extends Result {
  /** The variables that the preview's build did not get, or got with another value than the app has now. */
  changedVariables: string[];
  /** True if another release has gone live since the preview was asked for, so that this may undo its changes. */
  publishedSince: boolean;
}

/** How a request ended, after following every replacement. */
export interface Outcome {
  /** True only if the caller's own change took effect. A preview that succeeded is served at its own URL, and is not live. */
  succeeded: boolean;
  /** The last deployment in the chain. Its state is terminal. */
  deployment: Deployment;
  /** False if that deployment has other inputs than the caller's, so that its end says nothing about them. */
  sameInputs: boolean;
}
