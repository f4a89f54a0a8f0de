import { useCallback } from "preact/hooks";
import { type CallOptions, DeploymentState } from "shiponce-client";
import { useDeploymentFeed } from "../following/deployment-feed.js";
import { LogViewer } from "../log/log-viewer.js";
import { useQuery } from "../query.js";
import { deploymentPath, useLocation } from "../router.js";
import { useSession } from "../session/session.js";

export function AppPage({ projectId }: { projectId: string; section: string }) {
  const { client } = useSession();
  const load = useCallback(
    (options: CallOptions) => client.call("listDeployments", { projectId }, options),
    [client, projectId],
  );
  const newest = useQuery(load, 1000).value?.deployments[0]?.id;
  const id = useLocation().searchParams.get("deployment") ?? newest;
  return id ? <Card key={id} projectId={projectId} id={id} /> : null;
}

function Card({ projectId, id }: { projectId: string; id: string }) {
  const { deployment, lines, wholeLog } = useDeploymentFeed(id);
  const linkedLine = Number(useLocation().searchParams.get("line")) || undefined;
  const state = deployment && DeploymentState[deployment.state].toLowerCase();
  return (
    <section class="card deployment" aria-label="Deployment" data-id={id} data-state={state}>
      <LogViewer
        name="Deployment log"
        lines={lines}
        emptyMessage="Waiting for output…"
        fileName={`${projectId}-${id}.log`}
        wholeLog={wholeLog}
        lineAddress={(line) => `${deploymentPath(projectId, id)}&line=${line}`}
        linkedLine={linkedLine}
        tabs={null}
      />
    </section>
  );
}
