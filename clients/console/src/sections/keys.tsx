// Creates, lists and revokes keys: those of one app, or all of them.

import { useCallback, useState } from "preact/hooks";
import { type CallOptions, type Key, KeyScope } from "shiponce-client";
import { count, safeText, toMs } from "../format.js";
import { loadPages, useQuery } from "../query.js";
import { scopeName } from "../session/permissions.js";
import { useSession } from "../session/session.js";
import { Badge, Button, Notice, RelativeTime, useNow } from "../widgets/basics.js";
import { ask, AUDIT_REASON } from "../widgets/dialog.js";
import { Copyable, onSubmitOf, useAction } from "../widgets/forms.js";
import { Loaded, Panel, Rows } from "../widgets/section.js";

const SCOPES = [
  [KeyScope.WATCH, "Watch: read logs and history"],
  [KeyScope.PREVIEW, "Preview: also make previews"],
  [KeyScope.PUBLISH, "Publish: also change what is live"],
  [KeyScope.MANAGE, "Manage: also variables, domains and data"],
] as const;
const LIFETIMES_IN_DAYS = [1, 30, 90, 365];

export function Keys({ projectId }: { projectId: string }) {
  const { client } = useSession();
  const [pageCount, setPageCount] = useState(1);
  const load = useCallback(
    (options: CallOptions) =>
      loadPages(pageCount, async (pageToken) => {
        const { keys, nextPageToken } = await client.call("listKeys", { projectId, pageToken }, options);
        return [keys, nextPageToken];
      }),
    [client, projectId, pageCount],
  );
  const query = useQuery(load, 30_000);
  const { run, problem } = useAction();

  async function revoke({ id, name }: Key) {
    const text = "Whatever uses it loses its access within seconds. This cannot be undone.";
    const question = { title: `Revoke ${safeText(name) || id}?`, text, action: "Revoke", isDestructive: true };
    const answer = await ask({ ...question, reasonLabel: AUDIT_REASON });
    if (answer) await client.call("revokeKey", { keyId: id, reason: answer.reason });
    query.reload();
  }

  return (
    <>
      <NewKey projectId={projectId} onCreated={query.reload} />
      <Panel title="Keys">
        {problem && <Notice tone="bad" title="The key may not have been revoked" text={problem} />}
        <Loaded query={query}>
          {({ items, hasMore }) => (
            <>
              <Rows none="There are no keys.">
                {items.map((key) => (
                  <Row key={key.id} value={key} onRevoke={() => run(() => revoke(key))} />
                ))}
              </Rows>
              {hasMore && (
                <button type="button" class="more" onClick={() => setPageCount(pageCount + 1)}>
                  Show newer
                </button>
              )}
            </>
          )}
        </Loaded>
      </Panel>
    </>
  );
}

function NewKey({ projectId, onCreated }: { projectId: string; onCreated: () => void }) {
  const { client } = useSession();
  const [reach, setReach] = useState("projectId");
  const [secret, setSecret] = useState("");
  const { run, isBusy, problem } = useAction();

  async function create(field: (name: string) => string) {
    const owner = projectId || field("owner").trim();
    const days = BigInt(field("days"));
    const created = await client.call("createKey", {
      name: field("name").trim(),
      projectId: reach === "projectId" ? owner : "",
      tenant: reach === "tenant" ? owner : "",
      scope: reach === "all" ? KeyScope.READ : Number(field("scope")),
      ttl: days ? { seconds: days * 86_400n } : undefined,
    });
    setSecret(created.secret);
    onCreated();
  }

  return (
    <Panel title="New key" about="A key signs in a person, a CI job or an agent, until it expires or is revoked.">
      {problem && <Notice tone="bad" title="There is no new key" text={problem} />}
      <div aria-live="polite">
        {secret && (
          <Notice tone="good" title="Copy the key now. It is never shown again.">
            <Copyable text={secret} label="the key" />
            <Button kind="plain" onClick={() => setSecret("")}>
              Done
            </Button>
          </Notice>
        )}
      </div>
      <form class="fields" onSubmit={onSubmitOf((field) => run(() => create(field)))}>
        <label class="field">
          What it is for
          <input name="name" required placeholder="CI" autocomplete="off" />
        </label>
        {!projectId && (
          <label class="field">
            Reaches
            <select value={reach} onChange={(event) => setReach(event.currentTarget.value)}>
              <option value="projectId">One project</option>
              <option value="tenant">One tenant's apps</option>
              <option value="all">All apps, to read only</option>
            </select>
          </label>
        )}
        {!projectId && reach !== "all" && (
          <label class="field">
            {reach === "tenant" ? "Tenant" : "Project"}
            <input name="owner" required autocapitalize="none" spellcheck={false} />
          </label>
        )}
        {reach !== "all" && (
          <label class="field">
            Scope
            <select name="scope">
              {SCOPES.map(([scope, label]) => (
                <option key={scope} value={scope}>
                  {label}
                </option>
              ))}
            </select>
          </label>
        )}
        <label class="field">
          Expires
          <select name="days">
            <option value={0}>Never</option>
            {LIFETIMES_IN_DAYS.map((days) => (
              <option key={days} value={days}>
                In {count(days, "day")}
              </option>
            ))}
          </select>
        </label>
        <footer class="actions">
          <Button kind="primary" type="submit" aria-disabled={isBusy}>
            Create key
          </Button>
        </footer>
      </form>
    </Panel>
  );
}

function Row({ value, onRevoke }: { value: Key; onRevoke: () => void }) {
  const { id, name, scope, projectId, tenant, lastUseTime, expireTime, revokeTime } = value;
  const now = useNow();
  const hasExpired = expireTime && toMs(expireTime) < now;
  return (
    <li>
      <div class="summary">
        <span>
          <strong>{safeText(name)}</strong> <span class="id">{id}</span>
        </span>
        <span class="muted">
          {projectId || (tenant ? `Tenant ${tenant}` : "All apps")} · can {scopeName(scope)} ·{" "}
          {lastUseTime ? "last used " : "never used"}
          <RelativeTime time={lastUseTime} />
          {expireTime && (hasExpired ? " · expired " : " · expires ")}
          <RelativeTime time={expireTime} />
        </span>
      </div>
      {revokeTime || hasExpired ? (
        <Badge tone="quiet">{revokeTime ? "Revoked" : "Expired"}</Badge>
      ) : (
        <Button small aria-label={`Revoke ${safeText(name) || id}`} onClick={onRevoke}>
          Revoke
        </Button>
      )}
    </li>
  );
}
