// An app's first section: one deployment with its log, the publish form, and the history.

import { useEffect } from "preact/hooks";
import { isTerminal } from "shiponce-client";
import { DeploymentCard } from "../deployments/card.js";
import { History } from "../deployments/history.js";
import { describeState, operationName } from "../deployments/labels.js";
import { currentDeployment } from "../deployments/reading-history.js";
import type { Overview } from "../following/overview.js";
import { shortId } from "../format.js";
import { AppPublishForm } from "../publishing/app-form.js";
import type { Intent } from "../publishing/intent.js";
import { publisherOf } from "../publishing/publisher.js";
import { appPath, deploymentPath, navigate, useLocation } from "../router.js";
import { useSession } from "../session/session.js";
import { useStore } from "../store.js";
import { EmptyState, Notice } from "../widgets/basics.js";

export function Deployments({ overview, onShowOlder }: { overview: Overview; onShowOlder: () => void }) {
  const { projectId } = overview;
  const mayUpload = useSession().may("preview");
  const publisher = publisherOf(projectId);
  const ownId = ownDeploymentId(useStore(publisher.state).intent);
  const current = currentDeployment(overview);
  // One that the user has picked or is reading stays, and so does the user's own until its outcome is dismissed.
  const pickedId = useLocation().searchParams.get("deployment");
  const shownId = pickedId ?? ownId ?? current?.id;

  // Sending a publish ends the reading of an earlier log.
  useEffect(() => {
    let wasSending = false;
    return publisher.state.subscribe(({ intent }) => {
      const isSending = intent?.phase.name === "sending";
      if (wasSending && !isSending) navigate(appPath(projectId), { replace: true });
      wasSending = isSending;
    });
  }, [publisher, projectId]);

  function onReading() {
    if (shownId && !pickedId) navigate(deploymentPath(projectId, shownId), { replace: true });
  }

  // The user's own deployment may be so new that the history lacks it.
  const isCurrentNewer = pickedId !== null || overview.deployments.some(({ id }) => id === shownId);
  const isRunning = current && !isTerminal(current.state);
  return (
    <div class="columns">
      <div class="stack">
        {current && current.id !== shownId && isCurrentNewer && (
          <Notice
            tone="quiet"
            title={isRunning ? "Another deployment is running" : "This is not the latest deployment"}
            text={`${operationName(current.operation)} ${shortId(current.id)} · ${describeState(current.state).label}`}
          >
            <a class="button" href={ownId ? deploymentPath(projectId, current.id) : appPath(projectId)}>
              {isRunning ? "Follow it" : "Show it"}
            </a>
          </Notice>
        )}
        {shownId ? (
          <DeploymentCard key={shownId} id={shownId} overview={overview} onReading={onReading} />
        ) : (
          <div class="card">
            <EmptyState icon="upload" title="Nothing published yet">
              <p>
                {mayUpload && "Drop a folder anywhere on this page. "}A publish from another tab, a terminal or an agent
                shows up here as it starts.
              </p>
            </EmptyState>
          </div>
        )}
      </div>
      <div class="side">
        {mayUpload && <AppPublishForm overview={overview} />}
        <History overview={overview} shownId={shownId} onShowOlder={onShowOlder} />
      </div>
    </div>
  );
}

/** The deployment that has the user's files, while it runs and after it has failed or been cancelled. */
function ownDeploymentId(intent: Intent | undefined): string | undefined {
  const phase = intent?.phase;
  if (phase?.name !== "accepted" || phase.status === "queued" || phase.status === "replaced") return undefined;
  return phase.deploymentId;
}
