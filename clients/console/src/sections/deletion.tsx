// Deletes or purges an app, after saying what will be lost.

import type { Client } from "shiponce-client";
import { sendChange } from "../changes/changes.js";
import type { Overview } from "../following/overview.js";
import { count, roughDuration, size } from "../format.js";
import { useSession } from "../session/session.js";
import { Button, Notice } from "../widgets/basics.js";
import { ask, AUDIT_REASON } from "../widgets/dialog.js";
import { useAction } from "../widgets/forms.js";
import { Panel } from "../widgets/section.js";

export function Deletion({ overview }: { overview: Overview }) {
  const { client } = useSession();
  const { projectId, app } = overview;
  const { run, isBusy, problem } = useAction();

  async function remove(method: "delete" | "purge") {
    const action = method === "purge" ? "Purge" : "Delete";
    const losses = await lossesOf(client, overview, method === "purge");
    const text = (
      <ul>
        {losses.map((loss) => (
          <li key={loss}>{loss}</li>
        ))}
      </ul>
    );
    const question = { title: `${action} ${projectId}?`, text, action, isDestructive: true };
    const answer = await ask({ ...question, mustType: projectId, reasonLabel: AUDIT_REASON });
    if (!answer) return;
    await sendChange(client, projectId, {
      noun: method,
      isDestructive: true,
      done: `${projectId} was ${method}d.`,
      send: (client, options) => client[method](projectId, { ...options, ...answer }),
    });
  }

  const actions = (
    <>
      <Button aria-disabled={isBusy} onClick={() => run(() => remove("purge"))}>
        Purge
      </Button>
      {app && (
        <Button kind="danger" aria-disabled={isBusy} onClick={() => run(() => remove("delete"))}>
          Delete
        </Button>
      )}
    </>
  );
  const about =
    "Deleting takes the app offline, and keeps its history. Purging also erases that, and revokes its keys.";
  return (
    <Panel title="Delete" about={about} isDestructive actions={actions}>
      {problem && <Notice tone="bad" title="Nothing was deleted" text={problem} />}
    </Panel>
  );
}

/** What cannot be read, as while the orchestrator is down, is described in general words and never left out. */
async function lossesOf(client: Client, { projectId, app }: Overview, isPurge: boolean): Promise<string[]> {
  const options = { signal: AbortSignal.timeout(5000) };
  const unknown = () => undefined;
  const [variables, previews, domains, data] = await Promise.all([
    client.call("listVariables", { projectId }, options).then((listed) => listed.variables, unknown),
    app ? client.listPreviews(projectId, options).catch(unknown) : [],
    app ? client.listDomains(projectId, options).catch(unknown) : [],
    client.getData(projectId, options).catch(unknown),
  ]);
  const its = (things: unknown[] | undefined, noun: string) => (things ? count(things.length, noun) : `${noun}s`);
  const keptFor = data ? roughDuration(Number(data.keptAfterDeleteSeconds) * 1000) : "a limited time";
  const dataFate = isPurge || !keptFor ? "is erased at once" : `can be exported for ${keptFor}, and is then erased`;
  return [
    app && `${app.url || "The app"} goes offline, its releases are removed, and another app may take its link name.`,
    variables?.length !== 0 && `Its ${its(variables, "variable")} will be erased.`,
    previews?.length !== 0 && `Its ${its(previews, "preview")} will be removed.`,
    domains?.length !== 0 && `It loses ${domains?.map(({ host }) => host).join(", ") ?? "its domains"}.`,
    (!data || data.current) && `Its data${data?.current ? ` (${size(data.current.sizeBytes)})` : ""} ${dataFate}.`,
    isPurge &&
      data?.deleted &&
      `The data that its last delete left (${size(data.deleted.sizeBytes)}) is erased at once.`,
    isPurge && "Its logs, history and sources are erased, and its keys and tokens are revoked. This cannot be undone.",
  ].filter((loss) => typeof loss === "string");
}
