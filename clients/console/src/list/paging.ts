// Makes full pages out of SearchApps' answers, which may be short or empty although more apps match.

import type { App } from "shiponce-client";

export const PAGE_SIZE = 25;

export interface Page {
  apps: App[];
  nextPageToken: string;
  previousPageToken: string;
}

export type Search = (pageToken: string, pageSize: number) => Promise<Page>;

export async function loadPage(search: Search, { page, before }: { page: string; before: string }): Promise<Page> {
  if (!before) return fillForwards(search, page);
  const filled = await fillBackwards(search, before);
  // Apps may have come or gone since the user left the first page, so it is read afresh instead of being shown short.
  return filled.apps.length < PAGE_SIZE ? fillForwards(search, "") : filled;
}

async function fillForwards(search: Search, token: string): Promise<Page> {
  let page = await search(token, PAGE_SIZE);
  while (page.apps.length < PAGE_SIZE && page.nextPageToken) {
    const { apps, nextPageToken } = await search(page.nextPageToken, PAGE_SIZE - page.apps.length);
    page = { ...page, apps: [...page.apps, ...apps], nextPageToken };
  }
  return page;
}

async function fillBackwards(search: Search, token: string): Promise<Page> {
  let page = await search(token, PAGE_SIZE);
  while (page.apps.length < PAGE_SIZE && page.previousPageToken) {
    const { apps, previousPageToken } = await search(page.previousPageToken, PAGE_SIZE - page.apps.length);
    page = { ...page, apps: [...apps, ...page.apps], previousPageToken };
  }
  return page;
}
