// Lists the apps that the caller may see, a page at a time. The service does the searching.

import "./list.css";

import type { ComponentChildren } from "preact";
import { useCallback, useRef } from "preact/hooks";
import type { CallOptions } from "shiponce-client";
import { messageOf } from "../errors.js";
import { count } from "../format.js";
import { useQuery } from "../query.js";
import { useLocation, withQuery } from "../router.js";
import { useSession } from "../session/session.js";
import { EmptyState, Notice, Skeleton } from "../widgets/basics.js";
import { Icon } from "../widgets/icons.js";
import { AppRow } from "./app-row.js";
import { Filters } from "./filters.js";
import { loadPage, type Page, type Search } from "./paging.js";
import { ALL_APPS, FIRST_PAGE, isFiltered, STATES, type View, viewOf } from "./view.js";

const REFRESH_MS = 2500;

export interface AppListProps {
  /** Shown instead of the list if the caller has no app at all. */
  whenEmpty: ComponentChildren;
}

export function AppList({ whenEmpty }: AppListProps) {
  const { caller } = useSession();
  const view = viewOf(useLocation().searchParams);
  const { value: page, error, isStale } = usePage(view);
  const card = useRef<HTMLElement>(null);

  const hasNoApps = page?.apps.length === 0 && !isFiltered(page.view) && !page.previousPageToken;
  const hasFilters = isFiltered(view) || !(hasNoApps || caller.projectId);
  const seesAllTenants = !caller.projectId && !caller.tenant;

  function goToTop() {
    card.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  return (
    <div class="app-list">
      {hasFilters && <Filters view={view} showsTenant={seesAllTenants || view.tenant !== ""} />}
      <section ref={card} class="card" aria-label="Apps" aria-busy={isStale} tabIndex={-1}>
        {error && (
          <Notice tone="bad" title="The apps cannot be listed" text={messageOf(error)}>
            {(isFiltered(view) || view.page || view.before) && <ShowAllLink />}
          </Notice>
        )}
        {!page && !error && <Skeleton rows={4} />}
        {page?.apps.length === 0 && (hasNoApps ? whenEmpty : <NoMatch page={page} />)}
        {page && page.apps.length > 0 && (
          <ul class="apps">
            {page.apps.map((app) => (
              <AppRow key={app.projectId} app={app} showsTenant={seesAllTenants} />
            ))}
          </ul>
        )}
      </section>
      <div class="app-list-foot">
        <p role="status">{page && !hasNoApps && describe(page)}</p>
        {page && hasOtherPages(page) && <Pager page={page} isStale={isStale} onLeave={goToTop} />}
      </div>
    </div>
  );
}

/** While another view loads, the last page stays, so it comes with the view that it belongs to. */
function usePage({ q, state, tenant, page, before }: View) {
  const { client } = useSession();
  const load = useCallback(
    async (options: CallOptions) => {
      const view = { q, state, tenant, page, before };
      const wanted = { filter: { text: q, tenant }, condition: STATES.get(state)?.condition };
      const search: Search = (pageToken, pageSize) =>
        client.call("searchApps", { ...wanted, pageToken, pageSize }, options);
      return { ...(await loadPage(search, view)), view };
    },
    [client, q, state, tenant, page, before],
  );
  return useQuery(load, REFRESH_MS);
}

const hasOtherPages = (page: Page) => Boolean(page.previousPageToken || page.nextPageToken);
const describe = (page: Page) => count(page.apps.length, "app") + (hasOtherPages(page) ? " on this page" : "");

function Pager({ page, isStale, onLeave }: { page: Page; isStale: boolean; onLeave: () => void }) {
  // The tokens of the last view's page do not belong with this view's filters.
  const link = (parameter: "before" | "page", token: string) =>
    token && !isStale
      ? { href: withQuery({ ...FIRST_PAGE, [parameter]: token }), onClick: onLeave }
      : { role: "link" as const, "aria-disabled": true };
  return (
    <nav class="actions" aria-label="Pages">
      <a class="button small" {...link("before", page.previousPageToken)}>
        <Icon name="left" />
        Previous
      </a>
      <a class="button small" {...link("page", page.nextPageToken)}>
        Next
        <Icon name="right" />
      </a>
    </nav>
  );
}

function NoMatch({ page }: { page: Page }) {
  return (
    <EmptyState icon="search" title={page.previousPageToken ? "There are no more apps" : "No app matches"}>
      {!page.previousPageToken && <p>The search looks in names and link names. A tenant's name must be exact.</p>}
      <ShowAllLink />
    </EmptyState>
  );
}

function ShowAllLink() {
  return (
    <a class="button" href={withQuery({ ...ALL_APPS })}>
      Show all apps
    </a>
  );
}
