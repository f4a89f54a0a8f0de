import assert from "node:assert/strict";
import { test } from "node:test";
import type { App } from "shiponce-client";
import { loadPage, type Page, PAGE_SIZE, type Search } from "../src/list/paging.js";

const TOTAL = 1000;
const MATCHING = Array.from({ length: TOTAL }, (_, id) => id).filter((id) => id % 7 === 0 && (id < 300 || id > 700));

/** Like the service, it looks at a limited number of apps in each call. A token is a direction and a place. */
const search: Search = (token, size) => {
  const [isBackwards, place] = [token.startsWith("<"), Number(token.slice(1))];
  let [start, end] = isBackwards ? [Math.max(0, place - 40), place] : [place, Math.min(TOTAL, place + 40)];
  const found = MATCHING.filter((id) => id >= start && id < end);
  const ids = isBackwards ? found.slice(-size) : found.slice(0, size);
  if (ids.length < found.length) [start, end] = isBackwards ? [Math.min(...ids), end] : [start, Math.max(...ids) + 1];
  const apps = ids.map((id) => ({ projectId: String(id) }) as App);
  return Promise.resolve({
    apps,
    previousPageToken: start ? `<${start}` : "",
    nextPageToken: end < TOTAL ? `>${end}` : "",
  });
};

const idsOf = ({ apps }: Page) => apps.map(({ projectId }) => Number(projectId));

test("short and empty answers make full pages, which are the same in both directions", async () => {
  let page = await loadPage(search, { page: "", before: "" });
  const pages = [idsOf(page)];
  while (page.nextPageToken)
    pages.push(idsOf((page = await loadPage(search, { page: page.nextPageToken, before: "" }))));
  assert.deepEqual(pages.flat(), MATCHING);
  pages.pop();
  assert.ok(pages.every((ids) => ids.length === PAGE_SIZE));
  for (const ids of pages.reverse()) {
    page = await loadPage(search, { page: "", before: page.previousPageToken });
    assert.deepEqual(idsOf(page), ids);
  }
});

test("going back to fewer apps than fill a page shows the first page", async () => {
  assert.deepEqual(idsOf(await loadPage(search, { page: "", before: "<30" })), MATCHING.slice(0, PAGE_SIZE));
});
