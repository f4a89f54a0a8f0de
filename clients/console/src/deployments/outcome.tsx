// Says how a deployment ended, and what to do next.

import { type Deployment, DeploymentState, FailureKind, Operation } from "shiponce-client";
import { CUT_OFF_ADVICE } from "../changes/cut-off.js";
import { promote } from "../changes/releases.js";
import type { Overview } from "../following/overview.js";
import { usePreviews } from "../following/previews.js";
import { deploymentPath } from "../router.js";
import { useSession } from "../session/session.js";
import { Button, Notice, SiteLink } from "../widgets/basics.js";
import { operationName } from "./labels.js";
import { isServed } from "./reading-history.js";

interface Props {
  deployment: Deployment;
  overview: Overview;
}

export function Outcome({ deployment, overview }: Props) {
  const { projectId, state, operation, url, failure, replacedBy } = deployment;
  const replacement = replacedBy && (
    <a class="button" href={deploymentPath(projectId, replacedBy)}>
      Show the newer one
    </a>
  );
  if (state === DeploymentState.FAILED) {
    const advice =
      operation === Operation.PREVIEW ? "It ran on scratch data, so the live data is untouched." : CUT_OFF_ADVICE;
    const text = [failure?.message, failure?.releaseStepCutOff && advice].filter(Boolean).join("\n");
    return (
      <Notice tone="bad" title={failureTitle(deployment)} text={text}>
        {replacement}
      </Notice>
    );
  }
  if (state === DeploymentState.CANCELLED) {
    return (
      <Notice
        tone="quiet"
        title={replacedBy ? "Replaced by a newer deployment" : "Cancelled"}
        text="It never went live."
      >
        {replacement}
      </Notice>
    );
  }
  if (state !== DeploymentState.SUCCEEDED) return null;
  if (operation === Operation.PREVIEW) return <PreviewOutcome deployment={deployment} overview={overview} />;
  if (!isServed(deployment, overview)) return null;
  return (
    <Notice tone="good" title="This release is live">
      {url && <SiteLink url={url} />}
    </Notice>
  );
}

function failureTitle({ operation, failure }: Deployment): string {
  if (failure?.releaseStepCutOff) return "The release step was cut off.";
  if (failure?.releaseLost) return "That release is lost.";
  const builds = operation === Operation.PUBLISH || operation === Operation.PREVIEW;
  switch (failure?.kind) {
    case FailureKind.BUILD:
      return builds ? "The build failed. Fix the source, then publish again." : "It failed.";
    case FailureKind.UNHEALTHY:
      return "The app did not become healthy. Fix the source, then publish again.";
    case FailureKind.ABANDONED:
      return "A newer publish took over.";
    default: {
      const again = `Try the ${operationName(operation).toLowerCase()} again.`;
      return `The platform failed, not your app. ${operation === Operation.PUBLISH ? "Publish again unchanged." : again}`;
    }
  }
}

function PreviewOutcome({ deployment, overview }: Props) {
  const session = useSession();
  const { value: previews, isStale } = usePreviews(overview);
  const preview = previews?.find((each) => each.deployment?.id === deployment.id);
  if (!preview) {
    // The overview may not have heard of this deployment's end yet, and then the list of previews lacks it too.
    const isListedAsEnded = !overview.deployments.some(({ id, endTime }) => id === deployment.id && !endTime);
    return previews && !isStale && isListedAsEnded ? (
      <Notice tone="quiet" title="This preview is no longer served" />
    ) : null;
  }
  return (
    <Notice
      tone="info"
      title={preview.promoted ? "This preview has been promoted" : "This is a preview. It is not live."}
    >
      <SiteLink url={deployment.url} />
      {session.may("publish") && !preview.promoted && (
        <Button onClick={() => void promote(session, overview, preview)}>Promote</Button>
      )}
    </Notice>
  );
}
