// Which apps the list shows. The address holds all of it, so that a reload, the Back button and a shared link agree.

import { AppCondition } from "shiponce-client";

/** An empty field sets no condition. */
export interface View {
  q: string;
  state: string;
  tenant: string;
  /** The token of a page that was reached by going forwards. */
  page: string;
  /** The token of a page that was reached by going backwards. */
  before: string;
}

/** The keys are the values of `state`. */
export const STATES = new Map([
  ["", { label: "All states", condition: AppCondition.UNSPECIFIED }],
  ["live", { label: "Live", condition: AppCondition.LIVE }],
  ["not-live", { label: "Not live", condition: AppCondition.NOT_LIVE }],
  ["deploying", { label: "Deploying", condition: AppCondition.PUBLISHING }],
  ["failed", { label: "Last failed", condition: AppCondition.FAILED }],
  ["suspended", { label: "Suspended", condition: AppCondition.SUSPENDED }],
  ["frozen", { label: "Frozen", condition: AppCondition.FROZEN }],
]);

export const FIRST_PAGE = { page: "", before: "" };
export const ALL_APPS: View = { q: "", state: "", tenant: "", ...FIRST_PAGE };

export function viewOf(query: URLSearchParams): View {
  const get = (name: keyof View) => query.get(name)?.trim() ?? "";
  const state = STATES.has(get("state")) ? get("state") : "";
  return { q: get("q"), state, tenant: get("tenant"), page: get("page"), before: get("before") };
}

export const isFiltered = ({ q, state, tenant }: View): boolean => Boolean(q || state || tenant);
