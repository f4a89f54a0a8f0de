// Waits for a deployment and any that replace it, and works out whether the caller's own change is the one that ran.

import type { Connection } from "./connection.js";
import { ShiponceError } from "./errors.js";
import { type Deployment, type DeploymentEvent, DeploymentState, Operation } from "./gen/shiponce/v1/deployment_pb.js";
import type { Outcome, Result } from "./results.js";
import type { CallOptions } from "./retrying.js";
import { isTerminal, Timeline } from "./timeline.js";
import { getSnapshot, watchDeployment } from "./watching.js";

export interface Update {
  /** The deployment, with its newest known state. Its id changes when a replacement is followed. */
  deployment: Deployment;
  /** Its next events, each given once and in order. There are none in the first update of a deployment. */
  events: DeploymentEvent[];
}

export interface FollowOptions extends CallOptions {
  /** Called with each deployment's first snapshot, and then with each batch of its log. A promise is awaited. */
  onUpdate?: (update: Update) => unknown;
}

export async function follow(
  connection: Connection,
  target: Result | string,
  options: FollowOptions,
): Promise<Outcome> {
  // A caller who gives only an id is taken to want exactly what that deployment does.
  const wanted =
    typeof target === "string"
      ? { deploymentId: target, sameInputs: true, namedSlug: true, namedLabels: true }
      : target;
  const first = await waitForEnd(connection, wanted.deploymentId, options);
  let last = first;
  while (last.replacedBy) last = await waitForEnd(connection, last.replacedBy, options);

  // During an upgrade, a replica that does not know previews may be the one that compared the inputs.
  const isSameKind = typeof target === "string" || !!target.askedForPreview === (last.operation === Operation.PREVIEW);
  // Variables are not compared. A replacement started later, so it includes every earlier change to them.
  const sameInputs =
    wanted.sameInputs &&
    isSameKind &&
    isSameChange(first, last) &&
    (last.noCache || !first.noCache) &&
    (!wanted.namedSlug || first.slug === last.slug) &&
    (!wanted.namedLabels || haveSameLabels(first, last));
  return { succeeded: sameInputs && last.state === DeploymentState.SUCCEEDED, deployment: last, sameInputs };
}

/** Watches one deployment until it ends, and returns its final snapshot. */
async function waitForEnd(connection: Connection, id: string, options: FollowOptions): Promise<Deployment> {
  const { onUpdate } = options;
  const snapshot = await getSnapshot(connection, id, options);
  await onUpdate?.({ deployment: snapshot, events: [] });
  if (isTerminal(snapshot.state) && (!onUpdate || snapshot.logExpired)) return snapshot;

  // A caller who does not want the events has no need for the earlier part of the log.
  const timeline = new Timeline(onUpdate ? 0n : snapshot.lastSequence);
  timeline.observe(snapshot);
  try {
    for await (const events of watchDeployment(connection, id, timeline, options)) {
      const { state, url, failure, replacedBy } = timeline.state;
      const lastSequence = timeline.applied > snapshot.lastSequence ? timeline.applied : snapshot.lastSequence;
      await onUpdate?.({ deployment: { ...snapshot, state, url, failure, replacedBy, lastSequence }, events });
    }
  } catch (error) {
    // A log expires only after its deployment has ended, so the snapshot below is final in that case too.
    if (!(error instanceof ShiponceError && error.reason === "LOG_EXPIRED")) throw error;
  }
  return getSnapshot(connection, id, options);
}

function isSameChange(a: Deployment, b: Deployment): boolean {
  // An import does not show its archive, so no other import is known to have the same one.
  if (a.operation === Operation.IMPORT_DATA) return a.id === b.id;
  // Two previews of the same files may have been built with different variables.
  if (a.operation === Operation.PROMOTE && a.restoredDeploymentId !== b.restoredDeploymentId) return false;
  // Each preview gets a name of its own, which the caller did not choose.
  const haveSameRoute = a.route === b.route || a.operation === Operation.PREVIEW;
  return a.operation === b.operation && haveSameRoute && haveSameFiles(a, b);
}

/** Whether two deployments have the same source, or archives that unpack to the same files. */
export function haveSameFiles(a: Deployment, b: Deployment): boolean {
  const isSameSource = a.source?.kind.case === b.source?.kind.case && a.source?.kind.value === b.source?.kind.value;
  return isSameSource || (a.treeDigest !== "" && a.treeDigest === b.treeDigest);
}

function haveSameLabels(a: Deployment, b: Deployment): boolean {
  return Object.keys({ ...a.labels, ...b.labels }).every((key) => a.labels[key] === b.labels[key]);
}
