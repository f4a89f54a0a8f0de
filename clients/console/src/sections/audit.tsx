// Lists changes, newest first, each with the credential that made it: those of one app, or all that the caller may see.

import { useCallback, useState } from "preact/hooks";
import type { AuditEntry, CallOptions } from "shiponce-client";
import { safeText, shortId } from "../format.js";
import { loadPages, useQuery } from "../query.js";
import { appPath, deploymentPath } from "../router.js";
import { useSession } from "../session/session.js";
import { RelativeTime } from "../widgets/basics.js";
import { Loaded, Panel, Rows } from "../widgets/section.js";

const PAGE_SIZE = 50;

export function Audit({ projectId }: { projectId: string }) {
  const { client } = useSession();
  const [pageCount, setPageCount] = useState(1);
  const load = useCallback(
    (options: CallOptions) =>
      loadPages(pageCount, async (pageToken) => {
        const page = await client.call("listAuditEntries", { projectId, pageToken, pageSize: PAGE_SIZE }, options);
        return [page.entries, page.nextPageToken];
      }),
    [client, projectId, pageCount],
  );
  return (
    <Panel title="Audit log" about="Every change, with the credential that made it.">
      <Loaded query={useQuery(load, 10_000)}>
        {({ items, hasMore }) => (
          <>
            <Rows none="Nothing has been changed yet.">
              {items.map((entry, index) => (
                <Row key={index} entry={entry} namesApp={!projectId} />
              ))}
            </Rows>
            {hasMore && (
              <button type="button" class="more" onClick={() => setPageCount(pageCount + 1)}>
                Show older
              </button>
            )}
          </>
        )}
      </Loaded>
    </Panel>
  );
}

function Row({ entry, namesApp }: { entry: AuditEntry; namesApp: boolean }) {
  const { time, action, credential, projectId, tenant, details } = entry;
  const deploymentId = details.deployment_id;
  const words = (name: string) => name.replaceAll("_", " ");
  const notes = Object.entries(details)
    .filter(([name, value]) => value && name !== "deployment_id")
    .map(([name, value]) => `${words(name)}: ${safeText(value)}`);
  return (
    <li>
      <div class="summary">
        <span>
          <strong>{words(action).replace(/^./, (first) => first.toUpperCase())}</strong>{" "}
          {namesApp && projectId && (
            <a class="link" href={appPath(projectId)}>
              {projectId}
            </a>
          )}{" "}
          {deploymentId && (
            <a class="link code" href={deploymentPath(projectId, deploymentId)}>
              {shortId(deploymentId)}
            </a>
          )}
        </span>
        <span class="muted">
          {[`By ${credential}`, tenant && `tenant: ${tenant}`, ...notes.sort()].filter(Boolean).join(" · ")}
        </span>
      </div>
      <span class="muted">
        <RelativeTime time={time} />
      </span>
    </li>
  );
}
