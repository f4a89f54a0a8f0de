// Lists the apps that the caller may see.

import "./list.css";

import type { ComponentChildren } from "preact";
import { useCallback } from "preact/hooks";
import type { CallOptions } from "shiponce-client";
import { AppBadges } from "../deployments/labels.js";
import { messageOf } from "../errors.js";
import { useQuery } from "../query.js";
import { appPath } from "../router.js";
import { useSession } from "../session/session.js";
import { Notice, SiteLink, Skeleton } from "../widgets/basics.js";

export interface AppListProps {
  /** Shown instead of the list if the caller has no app at all. */
  whenEmpty: ComponentChildren;
}

export function AppList({ whenEmpty }: AppListProps) {
  const { client } = useSession();
  const load = useCallback((options: CallOptions) => client.call("searchApps", {}, options), [client]);
  const { value, error } = useQuery(load, 2500);
  return (
    <section class="card" aria-label="Apps">
      {error && <Notice tone="bad" title="The apps cannot be listed" text={messageOf(error)} />}
      {!value && !error && <Skeleton rows={4} />}
      {value?.apps.length === 0 && whenEmpty}
      <ul class="apps">
        {value?.apps.map((app) => (
          <li key={app.projectId}>
            <div class="about">
              <a class="name" href={appPath(app.projectId)}>
                {app.projectId}
              </a>
              {app.url ? <SiteLink url={app.url} /> : <span class="muted">No release yet</span>}
            </div>
            <div class="badges">
              <AppBadges app={app} />
            </div>
          </li>
        ))}
      </ul>
    </section>
  );
}
