// One app in the list.

import { type App, DeploymentState, type LastOutcome } from "shiponce-client";
import { AppBadges, operationName } from "../deployments/labels.js";
import { appPath, deploymentPath, withQuery } from "../router.js";
import { RelativeTime, SiteLink } from "../widgets/basics.js";
import { Icon } from "../widgets/icons.js";
import { FIRST_PAGE } from "./view.js";

export function AppRow({ app, showsTenant }: { app: App; showsTenant: boolean }) {
  const { projectId, url, tenant, lastOutcome } = app;
  return (
    <li>
      <span class="initial" aria-hidden="true">
        {projectId[0]}
      </span>
      <div class="app-names">
        <div class="app-title">
          <a class="name" href={appPath(projectId)}>
            {projectId}
          </a>
          {showsTenant && tenant && (
            <a class="app-tenant" href={withQuery({ tenant, ...FIRST_PAGE })} title="Show only this tenant's apps">
              {tenant}
            </a>
          )}
        </div>
        {url ? <SiteLink url={url} /> : <span class="muted">No release yet</span>}
      </div>
      <div class="app-state">
        <div class="badges">
          <AppBadges app={app} />
        </div>
        {lastOutcome && <LastChange projectId={projectId} outcome={lastOutcome} />}
      </div>
    </li>
  );
}

/** A failure is a link to its log. */
function LastChange({ projectId, outcome }: { projectId: string; outcome: LastOutcome }) {
  const { deploymentId, operation, state, endTime } = outcome;
  const time = <RelativeTime time={endTime} />;
  if (state === DeploymentState.FAILED) {
    return (
      <a class="app-change app-failure" href={deploymentPath(projectId, deploymentId)}>
        <Icon name="warning" />
        <span>
          {operationName(operation)} failed {time}
        </span>
      </a>
    );
  }
  const what = state === DeploymentState.CANCELLED ? `${operationName(operation)} cancelled` : "Updated";
  return (
    <span class="app-change">
      {what} {time}
    </span>
  );
}
