// What an app's history implies. It does no I/O.

import { type Deployment, DeploymentState, haveSameFiles, Operation } from "shiponce-client";
import type { Overview } from "../following/overview.js";
import { toMs } from "../format.js";

const hasSucceeded = ({ state }: Deployment) => state === DeploymentState.SUCCEEDED;

/** Whether it was meant to put new files before visitors. Those of a preview were only proposed. */
const bringsNewFiles = ({ operation }: Deployment) => [Operation.PUBLISH, Operation.PROMOTE].includes(operation);

/** The deployment to show if the user has picked none: the running one, or else the one that ended last. */
export function currentDeployment({ app, deployments }: Overview): Deployment | undefined {
  const running = deployments.find(({ id }) => id === app?.runningDeploymentId);
  // The one that ended last need not be the newest, which may have been cancelled while it waited.
  const end = ({ endTime }: Deployment) => (endTime ? toMs(endTime) : Infinity);
  return running ?? deployments.toSorted((a, b) => end(b) - end(a) || 0)[0];
}

/** The deployment whose source Publish builds again if the user chooses no files. */
export function lastSource({ deployments, live }: Overview) {
  const deployment = deployments.find(bringsNewFiles) ?? live;
  if (!deployment?.source?.kind.case) return undefined;
  const rollback = deployments.findIndex((each) => each.operation === Operation.ROLLBACK && hasSucceeded(each));
  const wasLiveBeforeRollback =
    rollback >= 0 &&
    deployments
      .slice(rollback + 1)
      .some((each) => bringsNewFiles(each) && hasSucceeded(each) && haveSameFiles(each, deployment));
  return { deployment, wasRolledBack: wasLiveBeforeRollback && live !== undefined && !haveSameFiles(live, deployment) };
}

/** The deployment whose release step was cut off, unless a publish or promote has succeeded since. */
export function cutOffDeployment({ deployments }: Overview): Deployment | undefined {
  const last = deployments.filter(bringsNewFiles).find((each) => hasSucceeded(each) || each.failure?.releaseStepCutOff);
  return last && !hasSucceeded(last) ? last : undefined;
}

/** Whether a rollback to this deployment would serve another release than the live one. */
export function canRollBackTo(deployment: Deployment, { live }: Overview): boolean {
  // A rollback, rename or promote serves an earlier deployment's release.
  const releaseOf = ({ id, restoredDeploymentId }: Deployment) => restoredDeploymentId || id;
  if (!deployment.retained || deployment.operation === Operation.PREVIEW) return false;
  return live !== undefined && releaseOf(deployment) !== releaseOf(live);
}

export const isServed = ({ id }: Deployment, { app }: Overview) => app?.liveDeploymentId === id && !app.offline;
