// Moves between pages without reloading, so that an upload continues and chosen files stay chosen.

import { useEffect } from "preact/hooks";
import { Store, useStore } from "./store.js";

const current = new Store(new URL(location.href));
const readLocation = () => current.set(new URL(location.href));

export const useLocation = (): URL => useStore(current);

export function appPath(projectId: string, section = ""): string {
  return `/apps/${encodeURIComponent(projectId)}${section && `/${section}`}`;
}

export function deploymentPath(projectId: string, deploymentId: string): string {
  return `${appPath(projectId)}?deployment=${encodeURIComponent(deploymentId)}`;
}

/** With `replace`, the Back button skips the current address. */
export function navigate(address: string, { replace = false } = {}): void {
  const previousPath = location.pathname;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  if (location.pathname !== previousPath) scrollTo(0, 0);
  readLocation();
}

/** The current address with some query parameters changed. An empty value removes its parameter. */
export function withQuery(changes: Record<string, string>): string {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url.pathname + url.search;
}

/** Makes every plain link to a page of the console use `navigate`. */
export function startRouting(): void {
  readLocation();
  addEventListener("popstate", readLocation);
  addEventListener("click", (event) => {
    const link = event.target instanceof Element ? event.target.closest("a") : null;
    const opensElsewhere = event.metaKey || event.ctrlKey || event.shiftKey || event.altKey || link?.target;
    if (!link?.getAttribute("href")?.startsWith("/") || opensElsewhere || event.defaultPrevented) return;
    event.preventDefault();
    navigate(link.href, { replace: link.href === location.href });
  });
}

export function useTitle(title: string): void {
  useEffect(() => void (document.title = `${title} · shiponce`), [title]);
}
