// Renames, freezes and suspends an app.

import { useState } from "preact/hooks";
import type { App } from "shiponce-client";
import { sendChange } from "../changes/changes.js";
import type { Overview } from "../following/overview.js";
import { isSlug, slugFor } from "../publishing/names.js";
import { useSession } from "../session/session.js";
import { Button, Notice } from "../widgets/basics.js";
import { ask } from "../widgets/dialog.js";
import { NameOffer, onSubmitOf, useAction } from "../widgets/forms.js";
import { Panel } from "../widgets/section.js";
import { Deletion } from "./deletion.js";

const REASON = "Reason, which the app's own callers see (optional)";

export function Settings({ overview, onChanged }: { overview: Overview; onChanged: () => void }) {
  const { app, deployments } = overview;
  const mayOperate = useSession().may("operate");
  if (!app && !(mayOperate && deployments.length)) return <Panel title="Settings" about="Publish the app first." />;
  return (
    <>
      {app && <Rename key={app.slug} app={app} />}
      {app && mayOperate && <Freeze app={app} onChanged={onChanged} />}
      {app && mayOperate && <Suspend app={app} />}
      {mayOperate && <Deletion overview={overview} />}
    </>
  );
}

function Rename({ app: { projectId, slug: current, url } }: { app: App }) {
  const { client } = useSession();
  const [typed, setTyped] = useState(current);
  const slug = typed.trim().toLowerCase();

  async function rename() {
    const text = `${url || "The present address"} stops working, with no redirect, and another app may take its name. Custom domains keep working.`;
    if (!(await ask({ title: `Move the app to ${slug}?`, text, action: "Rename", isDestructive: true }))) return;
    await sendChange(client, projectId, {
      noun: "rename",
      done: `The app's link name is now ${slug}.`,
      send: (client, options) => client.rename(projectId, slug, options),
    });
  }

  return (
    <Panel title="Rename" about="The link name is the first part of the app's address. Changing it builds nothing.">
      <form class="inline-form" onSubmit={onSubmitOf(() => void rename())}>
        <input
          aria-label="Link name"
          aria-invalid={!isSlug(slug)}
          value={typed}
          onInput={(event) => setTyped(event.currentTarget.value)}
          autocapitalize="none"
          spellcheck={false}
        />
        <Button type="submit" disabled={!isSlug(slug) || slug === current}>
          Rename
        </Button>
        {slug && !isSlug(slug) && <NameOffer name={slugFor(typed)} onAccept={setTyped} />}
      </form>
    </Panel>
  );
}

function Freeze({ app: { projectId, freeze }, onChanged }: { app: App; onChanged: () => void }) {
  const { client } = useSession();
  const { run, problem } = useAction();
  const about = "A frozen app stays online, and refuses publishes, previews and promotes. It can still be rolled back.";

  async function toggle() {
    if (freeze) {
      await client.unfreeze(projectId);
    } else {
      const answer = await ask({ title: `Freeze ${projectId}?`, text: about, action: "Freeze", reasonLabel: REASON });
      if (answer) await client.freeze(projectId, { reason: answer.reason });
    }
    onChanged();
  }

  return (
    <Panel
      title="Freeze"
      about={about}
      actions={<Button onClick={() => run(toggle)}>{freeze ? "Unfreeze" : "Freeze"}</Button>}
    >
      {problem && <Notice tone="bad" title="The change failed" text={problem} />}
    </Panel>
  );
}

function Suspend({ app: { projectId, suspension, offline } }: { app: App }) {
  const { client } = useSession();
  const about = "A suspended app is offline and refuses changes. It keeps its address, releases, variables and data.";

  async function suspend() {
    const text =
      "Visitors get a neutral page until it is resumed. Whatever is building or queued is cancelled, and all of its previews are removed.";
    const answer = await ask({
      title: `Suspend ${projectId}?`,
      text,
      action: "Suspend",
      isDestructive: true,
      reasonLabel: REASON,
    });
    if (!answer) return;
    await sendChange(client, projectId, {
      noun: "suspension",
      send: (client, options) => client.suspend(projectId, { ...options, reason: answer.reason }),
    });
  }

  const resume = () =>
    sendChange(client, projectId, {
      noun: "resume",
      done: "The suspension has ended.",
      send: (client, options) => client.resume(projectId, options),
    });

  // After a suspend or resume has failed, the app is only one of suspended and offline, and either can be tried.
  const actions = (
    <>
      {(suspension || offline) && <Button onClick={() => void resume()}>Resume</Button>}
      {!(suspension && offline) && <Button onClick={() => void suspend()}>Suspend</Button>}
    </>
  );
  return <Panel title="Suspend" about={about} actions={actions} />;
}
