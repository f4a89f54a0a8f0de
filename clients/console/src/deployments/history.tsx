// The card that lists an app's deployments, newest first.

import { type Deployment, DeploymentState, Operation } from "shiponce-client";
import { rollBack } from "../changes/releases.js";
import type { Overview } from "../following/overview.js";
import { duration, safeText, shortId, sourceName, toMs } from "../format.js";
import { deploymentPath } from "../router.js";
import { useSession } from "../session/session.js";
import { Badge, Button, Mark, RelativeTime } from "../widgets/basics.js";
import { describeState, operationName } from "./labels.js";
import { canRollBackTo, isServed } from "./reading-history.js";

interface Props {
  overview: Overview;
  shownId: string | undefined;
}

export function History({ overview, shownId, onShowOlder }: Props & { onShowOlder: () => void }) {
  const { deployments, hasOlder, live } = overview;
  // The live release is listed even if it is older than the pages that are loaded.
  const listed = live && !deployments.includes(live) ? [...deployments, live] : deployments;
  return (
    <section class="card history-card" aria-label="History">
      <h2>History</h2>
      <div class="history-body">
        {!listed.length && <p class="muted none">No deployments yet.</p>}
        <ol class="history">
          {listed.map((deployment) => (
            <Entry key={deployment.id} deployment={deployment} overview={overview} shownId={shownId} />
          ))}
        </ol>
        {hasOlder && (
          <button type="button" class="more" onClick={onShowOlder}>
            Show older
          </button>
        )}
      </div>
    </section>
  );
}

function Entry({ deployment, overview, shownId }: Props & { deployment: Deployment }) {
  const session = useSession();
  const { id, projectId, operation, state, source, route, requestedBy, credential, createTime, endTime } = deployment;
  const { label, tone } = describeState(state);
  const subject = sourceName(source) || (operation === Operation.PREVIEW ? "" : route);
  const asker = safeText(requestedBy) || credential;
  return (
    <li>
      <a class="entry" href={deploymentPath(projectId, id)} aria-current={id === shownId ? "true" : undefined}>
        <Mark tone={tone} />
        <span class="about">
          <span>
            <strong>{operationName(operation)}</strong> <span class="id">{shortId(id)}</span>
            <span class={state === DeploymentState.SUCCEEDED ? "visually-hidden" : "muted"}> · {label}</span>
          </span>
          {subject && <span class="code">{subject}</span>}
          <span class="muted">
            <RelativeTime time={createTime} />
            {createTime && endTime && ` · ${duration(toMs(endTime) - toMs(createTime))}`}
            {asker && ` · ${asker}`}
          </span>
        </span>
      </a>
      {isServed(deployment, overview) && <Badge tone="good">Live</Badge>}
      {session.may("publish") && canRollBackTo(deployment, overview) && (
        <Button
          small
          aria-label={`Roll back to ${shortId(id)}`}
          onClick={() => void rollBack(session, overview, deployment)}
        >
          Roll back
        </Button>
      )}
    </li>
  );
}
