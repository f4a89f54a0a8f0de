// Collects the outages that calls and watches report, for the top bar's "Reconnecting".

import type { CallOptions } from "shiponce-client";
import { Store } from "../store.js";

const reporters = new Set<unknown>();
export const isReconnecting = new Store(false);

/** The options for a call or watch whose outages the top bar should show, until `signal` aborts. */
export function reportingOutages(signal: AbortSignal): Required<CallOptions> {
  const onConnection = (isUp: boolean) => {
    reporters[isUp || signal.aborted ? "delete" : "add"](onConnection);
    isReconnecting.set(reporters.size > 0);
  };
  signal.addEventListener("abort", () => onConnection(true));
  return { signal, onConnection };
}
