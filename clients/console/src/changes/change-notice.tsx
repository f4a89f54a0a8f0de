// Says what became of the user's last change to an app, until the user dismisses it.

import { useCallback } from "preact/hooks";
import { type CallOptions, DeploymentState, isTerminal } from "shiponce-client";
import { isServed } from "../deployments/reading-history.js";
import { isOutcomeUnknown, messageOf } from "../errors.js";
import type { Overview } from "../following/overview.js";
import { useQuery } from "../query.js";
import { deploymentPath } from "../router.js";
import { useSession } from "../session/session.js";
import { useStore } from "../store.js";
import { Button, Notice } from "../widgets/basics.js";
import { type Change, type Remark, sendChange, type SentChange, sentChanges, showChange } from "./changes.js";
import { confirmDataIsChecked, CUT_OFF_ADVICE } from "./cut-off.js";

export function ChangeNotice({ overview }: { overview: Overview }) {
  const sent = useStore(sentChanges).get(overview.projectId);
  return <div aria-live="polite">{sent && <Outcome key={sent.requestId} sent={sent} overview={overview} />}</div>;
}

function Outcome({ sent: { change, result, error }, overview }: { sent: SentChange; overview: Overview }) {
  const { client } = useSession();
  const { projectId } = overview;
  const deployment = useDeployment(result?.deploymentId, overview);

  async function send(offered: Change) {
    if (!offered.runsReleaseStep || (await confirmDataIsChecked(overview)))
      await sendChange(client, projectId, offered);
  }
  const offer = (offered: Remark["offer"]) =>
    offered && <Button onClick={() => void send(offered.change)}>{offered.label}</Button>;
  const retry = !change.isDestructive && offer({ label: "Try again", change });
  const dismiss = (
    <Button kind="plain" onClick={() => showChange(projectId, undefined)}>
      Dismiss
    </Button>
  );

  if (error) {
    const isUnknown = isOutcomeUnknown(error);
    return (
      <Notice
        tone="bad"
        title={`The ${change.noun} ${isUnknown ? "may not have started" : "was refused"}`}
        text={messageOf(error)}
      >
        {isUnknown && retry}
        {dismiss}
      </Notice>
    );
  }
  if (result && !result.sameInputs) {
    const isRunning = !deployment || !isTerminal(deployment.state);
    const text = `Your ${change.noun} has not started. ${isRunning ? "Try again once it has ended." : "It has ended now."}`;
    return (
      <Notice tone="info" title="Another deployment came first" text={text}>
        {isRunning ? offer(change.whenBlocked) : retry}
        {dismiss}
      </Notice>
    );
  }
  if (deployment?.state === DeploymentState.FAILED || deployment?.state === DeploymentState.CANCELLED) {
    const { id, failure } = deployment;
    const title = `Your ${change.noun} ${failure ? "failed" : "was cancelled"}`;
    return (
      <Notice tone="bad" title={title} text={failure?.releaseStepCutOff ? CUT_OFF_ADVICE : failure?.message}>
        <a class="button" href={deploymentPath(projectId, id)}>
          Show its log
        </a>
        {!failure?.releaseStepCutOff && !failure?.releaseLost && retry}
        {dismiss}
      </Notice>
    );
  }
  if (deployment?.state !== DeploymentState.SUCCEEDED)
    return <Notice tone="busy" title={`The ${change.noun} is running…`} />;
  // A remark is about what visitors get, so its offer must not outlast the release.
  if (result?.remark && isServed(deployment, overview)) {
    return (
      <Notice tone="info" title={result.remark.title} text={result.remark.text}>
        {offer(result.remark.offer)}
        {dismiss}
      </Notice>
    );
  }
  return change.done ? (
    <Notice tone="good" title={change.done}>
      {dismiss}
    </Notice>
  ) : null;
}

/** It is read again with each new overview, which also covers a deployment that the history no longer lists. */
function useDeployment(deploymentId: string | undefined, overview: Overview) {
  const { client } = useSession();
  const load = useCallback(
    async (options: CallOptions) => {
      const listed = overview.deployments.find(({ id }) => id === deploymentId);
      if (listed || !deploymentId) return listed;
      return (await client.call("getDeployment", { deploymentId }, options)).deployment;
    },
    [client, deploymentId, overview],
  );
  return useQuery(load).value;
}
