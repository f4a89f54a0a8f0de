// The page of one app: its name and state, what became of the user's own changes, and one of its sections.

import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import type { App } from "shiponce-client";
import { ChangeNotice } from "../changes/change-notice.js";
import { AppBadges, isLive } from "../deployments/labels.js";
import { messageOf } from "../errors.js";
import { type Overview, useOverview } from "../following/overview.js";
import { IntentNotice } from "../publishing/intent-notice.js";
import { publisherOf } from "../publishing/publisher.js";
import { appPath, useTitle } from "../router.js";
import { Audit } from "../sections/audit.js";
import { Data } from "../sections/data.js";
import { Deployments } from "../sections/deployments.js";
import { Domains } from "../sections/domains.js";
import { Keys } from "../sections/keys.js";
import { Previews } from "../sections/previews.js";
import { Settings } from "../sections/settings.js";
import { Variables } from "../sections/variables.js";
import type { Right } from "../session/permissions.js";
import { useSession } from "../session/session.js";
import { EmptyState, Notice, SiteLink, Skeleton } from "../widgets/basics.js";
import { SectionLinks } from "../widgets/section-links.js";
import { NotAllowed } from "./not-allowed.js";

interface SectionProps {
  projectId: string;
  overview: Overview;
  onChanged: () => void;
  onShowOlder: () => void;
}

const SECTIONS: { path: string; label: string; right?: Right; View: (props: SectionProps) => ComponentChildren }[] = [
  { path: "", label: "Deployments", View: Deployments },
  { path: "previews", label: "Previews", View: Previews },
  { path: "variables", label: "Variables", View: Variables },
  { path: "domains", label: "Domains", View: Domains },
  { path: "data", label: "Data", right: "manage", View: Data },
  { path: "keys", label: "Keys", right: "operate", View: Keys },
  { path: "audit", label: "Audit log", right: "audit", View: Audit },
  { path: "settings", label: "Settings", right: "manage", View: Settings },
];

export function AppPage({ projectId, section }: { projectId: string; section: string }) {
  const { may } = useSession();
  const { overview, error, reload, showOlder } = useOverview(projectId);
  const app = overview?.app;
  const publisher = publisherOf(projectId);
  useEffect(() => publisher.alarm.ring(), [publisher, app?.lastSequence]);
  useTitle(`${app?.runningDeploymentId ? "Deploying " : ""}${projectId}`);

  const allowed = SECTIONS.filter(({ right }) => !right || may(right));
  const View = allowed.find(({ path }) => path === section)?.View;
  const links = allowed.map(({ path, label }) => ({
    label,
    href: appPath(projectId, path),
    isCurrent: path === section,
  }));
  return (
    <>
      <header class="page-head">
        <div class="title">
          <a class="crumb" href="/">
            Apps
          </a>
          <h1>{projectId}</h1>
          <div class="badges">{overview && <AppBadges app={app} />}</div>
        </div>
        <p class="muted">{app?.url ? <SiteLink url={app.url} /> : overview ? "No release yet" : "\u00a0"}</p>
      </header>
      {!error && <SectionLinks links={links} />}
      <div class="stack">
        <div class="notices">
          {app && <Restrictions app={app} />}
          <IntentNotice publisher={publisher} overview={overview} />
          {overview && <ChangeNotice overview={overview} />}
        </div>
        {error ? (
          <div class="card">
            <EmptyState icon="alert" title="This app cannot be shown">
              <p>{messageOf(error)}</p>
              <a class="button" href="/">
                Back to the apps
              </a>
            </EmptyState>
          </div>
        ) : !View ? (
          <NotAllowed />
        ) : overview ? (
          <View projectId={projectId} overview={overview} onChanged={reload} onShowOlder={showOlder} />
        ) : (
          <div class="card">
            <Skeleton rows={6} />
          </div>
        )}
      </div>
    </>
  );
}

function Restrictions({ app }: { app: App }) {
  const { suspension, freeze } = app;
  const suspended = isLive(app) ? "This app is suspended, but is not offline yet" : "This app is suspended";
  return (
    <>
      {suspension && <Notice tone="warn" title={suspended} text={suspension.reason} />}
      {freeze && <Notice tone="info" title="This app is frozen, so it cannot be published" text={freeze.reason} />}
    </>
  );
}
