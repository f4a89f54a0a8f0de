// Lists the previews that are being served, and promotes or removes them.

import type { Deployment, Preview } from "shiponce-client";
import { sendChange } from "../changes/changes.js";
import { promote } from "../changes/releases.js";
import type { Overview } from "../following/overview.js";
import { usePreviews } from "../following/previews.js";
import { safeText, shortId, sourceName } from "../format.js";
import { deploymentPath } from "../router.js";
import { useSession } from "../session/session.js";
import { Badge, Button, RelativeTime, SiteLink } from "../widgets/basics.js";
import { ask } from "../widgets/dialog.js";
import { Loaded, Panel, Rows } from "../widgets/section.js";

export function Previews({ overview }: { overview: Overview }) {
  const advice = useSession().may("preview") ? " Choose files under Deployments, and press Create preview." : "";
  return (
    <Panel
      title="Previews"
      about="A preview is served at an address of its own, with scratch data. Visitors of the app do not get it until it is promoted."
    >
      <Loaded query={usePreviews(overview)}>
        {(previews) => (
          <Rows none={`There are no previews.${advice}`}>
            {previews.map((preview) => (
              <Row key={preview.deployment?.id} preview={preview} overview={overview} />
            ))}
          </Rows>
        )}
      </Loaded>
    </Panel>
  );
}

function Row({ preview, overview }: { preview: Preview; overview: Overview }) {
  const session = useSession();
  const { id, projectId, url, source, requestedBy, createTime } = preview.deployment as Deployment;

  async function remove() {
    const text =
      "Its address stops working, its scratch data is erased, and it can no longer be promoted. The live app is not affected.";
    if (!(await ask({ title: `Remove preview ${shortId(id)}?`, text, action: "Remove", isDestructive: true }))) return;
    await sendChange(session.client, projectId, {
      noun: "removal",
      done: `Preview ${shortId(id)} was removed.`,
      send: (client, options) => client.removePreview(projectId, id, options),
    });
  }

  return (
    <li>
      <div class="summary">
        <SiteLink url={url} />
        <span class="muted">
          <a class="link code" href={deploymentPath(projectId, id)}>
            {shortId(id)}
          </a>{" "}
          · <span class="code">{sourceName(source)}</span> · <RelativeTime time={createTime} />
          {requestedBy && ` by ${safeText(requestedBy)}`} · expires <RelativeTime time={preview.expireTime} />
        </span>
      </div>
      <div class="actions">
        {preview.promoted ? <Badge tone="info">Promoted</Badge> : <Badge tone="quiet">Not live</Badge>}
        {preview.publishedSince && !preview.promoted && <Badge tone="waiting">Older than the live release</Badge>}
        {session.may("publish") && !preview.promoted && (
          <Button small aria-label={`Promote ${shortId(id)}`} onClick={() => void promote(session, overview, preview)}>
            Promote
          </Button>
        )}
        {session.may("preview") && (
          <Button small aria-label={`Remove ${shortId(id)}`} onClick={() => void remove()}>
            Remove
          </Button>
        )}
      </div>
    </li>
  );
}
