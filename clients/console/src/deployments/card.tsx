// The card that follows one deployment until it ends, and shows its state, stages, outcome and log.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Deployment, DeploymentState, isTerminal, Operation } from "shiponce-client";
import { messageOf } from "../errors.js";
import { type DeploymentView, useDeploymentFeed } from "../following/deployment-feed.js";
import type { Overview } from "../following/overview.js";
import { safeText, shortId, sourceName } from "../format.js";
import { LogViewer } from "../log/log-viewer.js";
import { appPath, deploymentPath, useLocation } from "../router.js";
import { useSession } from "../session/session.js";
import { Badge, Button, EmptyState, Notice, RelativeTime, Skeleton } from "../widgets/basics.js";
import { useAction } from "../widgets/forms.js";
import { AppOutput } from "./app-output.js";
import { Detected } from "./detected.js";
import { describeState, operationName } from "./labels.js";
import { Outcome } from "./outcome.js";
import { Stages } from "./stages.js";

const TABS = ["Deployment log", "App output"] as const;
type Tab = (typeof TABS)[number];

interface Props {
  id: string;
  overview: Overview;
  /** Called when the user scrolls, selects or searches in the log. */
  onReading: () => void;
}

export function DeploymentCard({ id, overview, onReading }: Props) {
  const { projectId } = overview;
  const feed = useDeploymentFeed(id);
  const { deployment, lines } = feed;
  const linkedLine = Number(useLocation().searchParams.get("line")) || undefined;
  const [tab, setTab] = useState<Tab>();

  const isForeign = deployment && deployment.projectId !== projectId;
  if (feed.error || isForeign) {
    return (
      <section class="card deployment" aria-label="Deployment">
        <EmptyState icon="alert" title="This deployment cannot be shown">
          <p>{isForeign ? `It belongs to the app ${deployment.projectId}.` : messageOf(feed.error)}</p>
          <a class="button" href={appPath(projectId)}>
            Show the latest
          </a>
        </EmptyState>
      </section>
    );
  }
  if (!deployment) {
    return (
      <section class="card deployment" aria-label="Deployment">
        <Skeleton rows={6} />
      </section>
    );
  }

  const tabs = <LogTabs selected={tab} onSelect={setTab} />;
  const stateName = DeploymentState[deployment.state]?.toLowerCase();
  return (
    <section class="card deployment" aria-label="Deployment" data-id={id} data-state={stateName}>
      <Head deployment={deployment} />
      <Stages deployment={deployment} changes={feed.changes} />
      <div class="outcome">
        <Outcome deployment={deployment} overview={overview} />
      </div>
      <Detected lines={lines} />
      <div onWheel={onReading} onPointerDown={onReading} onFocusIn={onReading}>
        {tab === "App output" ? (
          <AppOutput overview={overview} tabs={tabs} />
        ) : (
          <LogViewer
            name="Deployment log"
            lines={lines}
            emptyMessage={emptyLogMessage(deployment, feed)}
            fileName={`${projectId}-${id}.log`}
            wholeLog={feed.wholeLog}
            lineAddress={(line) => `${deploymentPath(projectId, id)}&line=${line}`}
            linkedLine={linkedLine}
            tabs={tabs}
          />
        )}
      </div>
    </section>
  );
}

function emptyLogMessage({ logExpired, state }: Deployment, { hasEnded }: DeploymentView): string {
  if (logExpired) return "This log is no longer kept.";
  if (hasEnded) return "This deployment printed nothing.";
  return isTerminal(state) ? "Loading the log…" : "Waiting for output…";
}

function Head({ deployment }: { deployment: Deployment }) {
  const { client, may } = useSession();
  const { id, projectId, operation, state, source, route, requestedBy, credential, createTime } = deployment;
  const { label, tone } = describeState(state);
  const { run, problem } = useAction();
  const isPreview = operation === Operation.PREVIEW;
  const mayCancel =
    may(isPreview ? "preview" : "publish") && [DeploymentState.QUEUED, DeploymentState.BUILDING].includes(state);
  const restored = deployment.restoredDeploymentId;
  return (
    <header class="card-head">
      <div class="title">
        <h2>
          {operationName(operation)}{" "}
          <span class="id" title={id}>
            {shortId(id)}
          </span>
        </h2>
        <span role="status">
          <Badge tone={tone}>{label}</Badge>
        </span>
        {mayCancel && (
          <Button
            small
            aria-label="Cancel deployment"
            onClick={() => run(() => client.call("cancelDeployment", { deploymentId: id }))}
          >
            Cancel
          </Button>
        )}
      </div>
      <dl class="facts">
        {source?.kind.case && (
          <div>
            <dt>Files</dt>
            <dd class="code">{sourceName(source)}</dd>
          </div>
        )}
        {restored && (
          <div>
            <dt>Built by</dt>
            <dd class="code">
              <a class="link" href={deploymentPath(projectId, restored)}>
                {shortId(restored)}
              </a>
            </dd>
          </div>
        )}
        {route && !isPreview && (
          <div>
            <dt>{operation === Operation.REMOVE_PREVIEW ? "Preview" : "Domain"}</dt>
            <dd>{route}</dd>
          </div>
        )}
        <div>
          <dt>Started</dt>
          <dd>
            <RelativeTime time={createTime} />
          </dd>
        </div>
        <div>
          <dt>Asked by</dt>
          <dd>
            {safeText(requestedBy)}{" "}
            {credential && <span class="muted">{requestedBy ? `(${credential})` : credential}</span>}
          </dd>
        </div>
      </dl>
      {problem && <Notice tone="warn" title="It was not cancelled" text={problem} />}
    </header>
  );
}

/** `selected` is undefined until the user picks a tab. */
function LogTabs({ selected, onSelect }: { selected: Tab | undefined; onSelect: (tab: Tab) => void }) {
  const current = selected ?? TABS[0];
  const currentButton = useRef<HTMLButtonElement>(null);
  // Each log has its own toolbar, so the tabs are new elements after a switch, and must be given the focus back.
  useLayoutEffect(() => void (selected && currentButton.current?.focus()), [selected]);

  function onKeyDown({ key }: KeyboardEvent) {
    if (key === "ArrowLeft" || key === "ArrowRight") onSelect(current === TABS[0] ? TABS[1] : TABS[0]);
  }

  return (
    <div class="tabs" role="tablist" aria-label="Logs" onKeyDown={onKeyDown}>
      {TABS.map((tab) => (
        <button
          key={tab}
          ref={tab === current ? currentButton : undefined}
          type="button"
          class="tab"
          role="tab"
          aria-selected={tab === current}
          tabIndex={tab === current ? 0 : -1}
          onClick={() => onSelect(tab)}
        >
          {tab}
        </button>
      ))}
    </div>
  );
}
