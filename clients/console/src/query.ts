// Reads from the service on behalf of a component.

import { useCallback, useEffect, useState } from "preact/hooks";
import type { CallOptions } from "shiponce-client";
import { asError, isOutage } from "./errors.js";
import { Alarm } from "./following/alarm.js";
import { reportingOutages } from "./session/outages.js";

const HIDDEN_SLOWDOWN = 10;

export interface Query<T> {
  /** The last answer. It is undefined until the first arrives, and after an error. */
  value?: T;
  error?: Error;
  /** True while `value` is the answer to an earlier `load` function. */
  isStale: boolean;
  reload: () => void;
}

/**
 * Calls `load` now, whenever it is replaced, and every `refreshMs`, or less often in a hidden tab. An outage is waited out.
 *
 * Make `load` with `useCallback`, and pass its options on to the client.
 */
export function useQuery<T>(load: (options: CallOptions) => Promise<T>, refreshMs = Infinity): Query<T> {
  const [answer, setAnswer] = useState<{ value?: T; error?: Error; load?: unknown }>({});
  const [alarm] = useState(() => new Alarm());

  useEffect(() => {
    const stop = new AbortController();
    const options = reportingOutages(stop.signal);
    void (async () => {
      while (!stop.signal.aborted) {
        try {
          const value = await load(options);
          options.onConnection(true);
          if (!stop.signal.aborted) setAnswer({ value, load });
        } catch (error) {
          if (isOutage(error)) continue;
          if (!stop.signal.aborted) setAnswer({ error: asError(error), load });
        }
        await alarm.sleep(document.hidden ? refreshMs * HIDDEN_SLOWDOWN : refreshMs, stop.signal);
      }
    })();
    return () => stop.abort();
  }, [load, refreshMs, alarm]);

  const reload = useCallback(() => alarm.ring(), [alarm]);
  return { value: answer.value, error: answer.error, isStale: answer.load !== load, reload };
}

/** Reads the first `pageCount` pages of a listing. `loadPage` returns a page's items and the next page's token. */
export async function loadPages<T>(pageCount: number, loadPage: (pageToken: string) => Promise<[T[], string]>) {
  let [items, pageToken] = await loadPage("");
  for (let page = 1; page < pageCount && pageToken; page++) {
    const [more, nextPageToken] = await loadPage(pageToken);
    items = [...items, ...more];
    pageToken = nextPageToken;
  }
  return { items, hasMore: pageToken !== "" };
}
