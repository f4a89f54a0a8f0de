// Keeps an app and its history up to date, whoever changes them.

import { useCallback, useEffect, useState } from "preact/hooks";
import type { App, CallOptions, Client, Deployment } from "shiponce-client";
import { ignoreNotFound } from "../errors.js";
import { loadPages, useQuery } from "../query.js";
import { reportingOutages } from "../session/outages.js";
import { useSession } from "../session/session.js";
import { Alarm } from "./alarm.js";
import { withStreamSlot } from "./stream-slots.js";

const PAGE_SIZE = 20;
// A freeze or a change of variables is not an event of the app, so it is read again this often even with a stream.
const STREAMING_REFRESH_MS = 5000;
const POLLING_REFRESH_MS = 1000;

export interface Overview {
  projectId: string;
  /** Undefined until the first publish, and after a delete. */
  app?: App;
  /** Newest first. */
  deployments: Deployment[];
  hasOlder: boolean;
  /** The deployment whose release visitors get. */
  live?: Deployment;
}

export function useOverview(projectId: string) {
  const { client } = useSession();
  const [pageCount, setPageCount] = useState(1);
  const [isStreaming, setStreaming] = useState(false);
  const load = useCallback(
    (options: CallOptions) => readOverview(client, projectId, pageCount, options),
    [client, projectId, pageCount],
  );
  const { value, error, reload } = useQuery(load, isStreaming ? STREAMING_REFRESH_MS : POLLING_REFRESH_MS);

  useEffect(() => {
    const stop = new AbortController();
    const watch = async (signal: AbortSignal) => {
      const options = reportingOutages(signal);
      const found = await client.call("getApp", { projectId }, options).catch(ignoreNotFound);
      setStreaming(true);
      reload();
      const events = client.watchApp(projectId, { ...options, afterSequence: found?.app?.lastSequence });
      while (!(await events.next()).done) reload();
    };
    void (async () => {
      while (!stop.signal.aborted) {
        // The stream only makes changes appear sooner. Any lasting error is reported by the reads.
        await withStreamSlot(stop.signal, watch).catch(() => undefined);
        setStreaming(false);
        await new Alarm().sleep(STREAMING_REFRESH_MS, stop.signal);
      }
    })();
    return () => stop.abort();
  }, [client, projectId, reload]);

  return { overview: value, error, reload, showOlder: () => setPageCount(pageCount + 1) };
}

export async function readOverview(
  client: Client,
  projectId: string,
  pageCount: number,
  options: CallOptions,
): Promise<Overview> {
  const app = (await client.call("getApp", { projectId }, options).catch(ignoreNotFound))?.app;
  const { items: deployments, hasMore: hasOlder } = await loadPages(pageCount, async (pageToken) => {
    const request = { projectId, pageToken, pageSize: PAGE_SIZE };
    const page = await client.call("listDeployments", request, options).catch(ignoreNotFound);
    return [page?.deployments ?? [], page?.nextPageToken ?? ""];
  });
  const deploymentId = app?.liveDeploymentId;
  let live = deployments.find(({ id }) => id === deploymentId);
  if (deploymentId && !live) live = (await client.call("getDeployment", { deploymentId }, options)).deployment;
  return { projectId, app, deployments, hasOlder, live };
}
