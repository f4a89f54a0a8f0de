// Keeps the list of an app's previews up to date, by reading it again after each change to the app.

import { useCallback } from "preact/hooks";
import type { CallOptions } from "shiponce-client";
import { ignoreNotFound } from "../errors.js";
import { useQuery } from "../query.js";
import { useSession } from "../session/session.js";
import type { Overview } from "./overview.js";

export function usePreviews({ projectId, app }: Overview) {
  const { client } = useSession();
  const version = app?.lastSequence;
  const load = useCallback(
    async (options: CallOptions) =>
      version === undefined ? [] : ((await client.listPreviews(projectId, options).catch(ignoreNotFound)) ?? []),
    [client, projectId, version],
  );
  return useQuery(load);
}
