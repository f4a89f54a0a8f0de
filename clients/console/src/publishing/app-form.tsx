// The form on an app's page. With no files chosen, it builds the last source again.

import { useState } from "preact/hooks";
import { type Deployment, DeploymentState } from "shiponce-client";
import { confirmDataIsChecked } from "../changes/cut-off.js";
import { describeState, operationName } from "../deployments/labels.js";
import { lastSource } from "../deployments/reading-history.js";
import type { Overview } from "../following/overview.js";
import { usePreviews } from "../following/previews.js";
import { safeText, shortId, sourceName } from "../format.js";
import { useStore } from "../store.js";
import { Button, Notice, RelativeTime } from "../widgets/basics.js";
import { ask } from "../widgets/dialog.js";
import { FilesRow, useFilePicker } from "./file-picker.js";
import { type Files, isBusy } from "./intent.js";
import { PublishButtons, requestFrom } from "./press.js";
import { publisherOf } from "./publisher.js";

export function AppPublishForm({ overview }: { overview: Overview }) {
  const { projectId, live } = overview;
  const publisher = publisherOf(projectId);
  const { chosen, intent } = useStore(publisher.state);
  const [lacksFiles, setLacksFiles] = useState(false);
  const hasPreviews = Boolean(usePreviews(overview).value?.length);
  const last = lastSource(overview);
  const { picker, isReading } = useFilePicker(
    publisher,
    last && (
      <>
        <LastSource deployment={last.deployment} />
        {last.wasRolledBack && live && (
          <Notice tone="warn" title="These files were rolled back" text="Publishing them undoes the rollback.">
            <Button small onClick={() => publisher.dispatch({ type: "choose", files: filesOf(live) })}>
              Use the live files
            </Button>
          </Notice>
        )}
      </>
    ),
  );
  const files = chosen ?? (last && filesOf(last.deployment));

  async function onSubmit(event: SubmitEvent) {
    event.preventDefault();
    setLacksFiles(!files);
    if (!files || isReading || isBusy(intent)) return;
    const request = requestFrom(event, projectId, files);
    if (!request.isPreview) {
      if (!chosen && last?.wasRolledBack && !(await askToUndoRollback(last.deployment))) return;
      if (!(await confirmDataIsChecked(overview))) return;
    }
    publisher.dispatch({ type: "press", request, mustBeNew: false });
    // What happens next is shown at the top of the page, which on a phone is out of view from this form.
    scrollTo({ top: 0 });
  }

  return (
    <form class="card publish" aria-label="Publish" onSubmit={(event) => void onSubmit(event)}>
      <h2>New deployment</h2>
      {picker}
      {lacksFiles && !files && <Notice tone="info" title="Choose a folder or an archive first." />}
      <PublishButtons isBusy={isBusy(intent)} />
      {hasPreviews && <p class="hint">Past the app's limit, a new preview removes the oldest.</p>}
    </form>
  );
}

function LastSource({ deployment }: { deployment: Deployment }) {
  const { id, source, operation, state, requestedBy, createTime } = deployment;
  const hasNotWorked = state === DeploymentState.FAILED || state === DeploymentState.CANCELLED;
  return (
    <FilesRow name="The last source, again">
      <span class="id">{sourceName(source)}</span>
      <span class="muted">
        {operationName(operation)} {shortId(id)}
        {requestedBy && ` by ${safeText(requestedBy)}`}, <RelativeTime time={createTime} />
        {hasNotWorked && ` · ${describeState(state).label}`}
      </span>
    </FilesRow>
  );
}

function filesOf({ id, source, labels }: Deployment): Files {
  const value = source?.kind.value ?? "";
  const given = source?.kind.case === "reference" ? { reference: value } : { archiveDigest: value };
  return { id, name: `The source of ${shortId(id)}`, summary: sourceName(source), source: given, labels };
}

function askToUndoRollback({ id, source }: Deployment) {
  const text = `This publishes ${sourceName(source)}, the files of ${shortId(id)}, which were rolled back. Visitors will get them again.`;
  return ask({ title: "Undo the rollback?", text, action: "Publish them again" });
}
