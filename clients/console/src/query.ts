// Reads from the service on behalf of a component.

import { useCallback, useEffect, useState } from "preact/hooks";
import type { CallOptions } from "shiponce-client";
import { asError, isOutage } from "./errors.js";
import { Alarm } from "./following/alarm.js";
import { reportingOutages } from "./session/outages.js";

export interface Query<T> {
  /** The last answer. It is undefined until the first arrives, and after an error. */
  value?: T;
  error?: Error;
  /** True while `value` is the answer to an earlier `load` function. */
  isStale: boolean;
  reload: () => void;
}

/**
 * Calls `load` now, whenever it is replaced, and every `refreshMs` while the tab is visible. An outage is waited out.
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
        await alarm.sleep(document.hidden ? Infinity : refreshMs, stop.signal);
      }
    })();
    return () => stop.abort();
  }, [load, refreshMs, alarm]);

  const reload = useCallback(() => alarm.ring(), [alarm]);
  return { value: answer.value, error: answer.error, isStale: answer.load !== load, reload };
}
