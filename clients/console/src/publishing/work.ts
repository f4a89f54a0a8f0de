// Does what an intent's phase needs, and reports the answer.

import { type Client, type Deployment, DeploymentState, haveSameFiles, isTerminal, Operation } from "shiponce-client";
import { operationName } from "../deployments/labels.js";
import { cutOffDeployment } from "../deployments/reading-history.js";
import { hasCode, isOutage, isOutcomeUnknown, messageOf } from "../errors.js";
import { Alarm } from "../following/alarm.js";
import { readOverview } from "../following/overview.js";
import { pollMs } from "../following/stream-slots.js";
import { reportingOutages } from "../session/outages.js";
import type { Session } from "../session/session.js";
import { type Answer, type Intent, type Progress, requestIdOf, type Source } from "./intent.js";
import { isLocal, upload } from "./local-files.js";
import { slugFor } from "./names.js";

export interface WorkOptions {
  signal: AbortSignal;
  /** Ringing it makes the work look at its deployment at once. */
  alarm: Alarm;
  report: (answer: Answer) => void;
  onProgress: (fraction: number) => void;
}

export async function work(session: Session, intent: Intent, options: WorkOptions): Promise<void> {
  const { request, phase, source } = intent;
  const { signal, report } = options;
  try {
    if (phase.name === "checking") {
      const overview = await readOverview(session.client, request.projectId, 1, { signal });
      report({ type: "checked", exists: Boolean(overview.app), hasCutOffStep: Boolean(cutOffDeployment(overview)) });
    } else if (phase.name === "accepted") {
      await observe(session.client, phase.firstId, options);
    } else if (source) {
      report(await send(session, intent, source, signal));
    } else if (isLocal(request.files)) {
      report({ type: "uploaded", source: await upload(session, request, request.files, options) });
    }
  } catch (error) {
    if (signal.aborted) return;
    // A refused token may follow a try that got no answer, so that leaves the outcome unknown too.
    const mayHaveArrived = isOutcomeUnknown(error) || hasCode(error, "unauthenticated");
    const isUnknown = phase.name === "accepted" || (phase.name === "sending" && mayHaveArrived);
    report({ type: "callFailed", message: messageOf(error), isOutcomeUnknown: isUnknown });
  }
}

async function send({ client, may }: Session, intent: Intent, source: Source, signal: AbortSignal): Promise<Answer> {
  const { projectId, files, isPreview, noCache } = intent.request;
  const defaultSlug = slugFor(projectId);
  try {
    const { started, joined, deploymentId, sameInputs } = await client[isPreview ? "preview" : "publish"](
      projectId,
      source,
      {
        ...reportingOutages(signal),
        slug: intent.slug,
        defaultSlug,
        // A preview key may not set labels.
        labels: may("publish") ? files.labels : undefined,
        noCache,
        onConflict: intent.onConflict,
        requestId: requestIdOf(intent),
        requestedBy: "console",
      },
    );
    return { type: "answered", deploymentId, sameInputs, isShared: joined || !started };
  } catch (error) {
    if (!hasCode(error, "already_exists", "invalid_argument")) throw error;
    if (error.reason !== "SLUG_TAKEN" && !error.field.endsWith("slug")) throw error;
    return {
      type: "slugRefused",
      slug: intent.slug ?? defaultSlug,
      message: error.message.replace(/^\w*slug /, "The name "),
    };
  }
}

/** Reports until it is aborted. It polls, because the page's streams are for what the user is looking at. */
async function observe(client: Client, firstId: string, { signal, alarm, report }: WorkOptions): Promise<void> {
  const read = async (deploymentId: string) =>
    (await client.call("getDeployment", { deploymentId }, { signal })).deployment as Deployment;
  while (!signal.aborted) {
    try {
      const first = await read(firstId);
      let last = first;
      while (last.replacedBy) last = await read(last.replacedBy);
      const hasUsersFiles = last.operation === first.operation && haveSameFiles(first, last);
      const progress = hasUsersFiles ? progressOf(last) : replacedBy(last);
      report({ type: "observed", deploymentId: last.id, progress });
    } catch (error) {
      if (!isOutage(error)) throw error;
    }
    await alarm.sleep(pollMs(), signal);
  }
}

function replacedBy({ state, operation, forced }: Deployment): Progress {
  const name = operationName(operation).toLowerCase();
  return { status: "replaced", isFinal: isTerminal(state), operation: name, wasForced: forced };
}

function progressOf({ state, operation, failure }: Deployment): Progress {
  switch (state) {
    case DeploymentState.QUEUED:
      return { status: "queued" };
    case DeploymentState.SUCCEEDED:
      return { status: "succeeded" };
    case DeploymentState.CANCELLED:
      return { status: "cancelled" };
    case DeploymentState.FAILED:
      // The release step of a preview has only scratch data to damage.
      return { status: "failed", mayRetry: operation === Operation.PREVIEW || !failure?.releaseStepCutOff };
    default:
      return { status: "running" };
  }
}
