// The changes that put an earlier build online: a rollback and a promote. Each asks first.

import type { Deployment, Preview } from "shiponce-client";
import type { Overview } from "../following/overview.js";
import { shortId, sourceName } from "../format.js";
import { appPath, navigate } from "../router.js";
import type { Session } from "../session/session.js";
import { ask, AUDIT_REASON } from "../widgets/dialog.js";
import { type Change, sendChange } from "./changes.js";
import { confirmDataIsChecked } from "./cut-off.js";

export async function rollBack(session: Session, { projectId }: Overview, { id, source }: Deployment): Promise<void> {
  const text = (
    <>
      <p>
        Visitors will get release {shortId(id)} ({sourceName(source)}) again, with the variables that it had. Nothing is
        built.
      </p>
      <p>The app's data, and any migration that has run since, stay as they are.</p>
    </>
  );
  const answer = await ask({ title: "Roll back?", text, action: "Roll back", reasonLabel: AUDIT_REASON });
  if (!answer) return;

  const rollback = (more: { currentVariables?: boolean; force?: boolean }): Change => ({
    noun: "rollback",
    async send(client, options) {
      const result = await client.rollback(projectId, { ...options, ...more, ...answer, deploymentId: id });
      if (more.currentVariables || !result.changedVariables.length) return result;
      const offer = { label: "Use today's variables", change: rollback({ currentVariables: true }) };
      const text = `It has its own, older values of ${result.changedVariables.join(", ")}.`;
      return { ...result, remark: { title: "This release has other variables", text, offer } };
    },
    whenBlocked:
      session.may("operate") && !more.force
        ? { label: "Cancel it and roll back", change: rollback({ ...more, force: true }) }
        : undefined,
  });
  if (await sendChange(session.client, projectId, rollback({}))) navigate(appPath(projectId), { replace: true });
}

export async function promote(session: Session, overview: Overview, preview: Preview): Promise<void> {
  const { projectId } = overview;
  const { id, source } = preview.deployment as Deployment;
  const text = (
    <>
      <p>
        Visitors will get preview {shortId(id)} ({sourceName(source)}). It is not built again, and it runs with the live
        variables and data. A rollback undoes it.
      </p>
      {preview.publishedSince && (
        <p>
          <strong>The app has been published since this preview was made, so promoting it may undo changes.</strong>
        </p>
      )}
    </>
  );
  if (!(await ask({ title: "Make this preview live?", text, action: "Promote" }))) return;
  if (!(await confirmDataIsChecked(overview))) return;

  const change: Change = {
    noun: "promote",
    runsReleaseStep: true,
    async send(client, options) {
      const result = await client.promote(projectId, id, options);
      const notes = [
        result.changedVariables.length > 0 &&
          `Its build did not have the live values of ${result.changedVariables.join(", ")}. If the build writes them into its files, publish again.`,
        result.publishedSince &&
          "The app had been published since the preview was made, and those changes may be undone.",
      ].filter(Boolean);
      return notes.length
        ? { ...result, remark: { title: "The preview was promoted", text: notes.join("\n") } }
        : result;
    },
  };
  if (await sendChange(session.client, projectId, change)) navigate(appPath(projectId));
}
