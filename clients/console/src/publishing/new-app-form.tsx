// The form that publishes a new app, under a name that the user gives.

import { useRef, useState } from "preact/hooks";
import { useSession } from "../session/session.js";
import { Store, useStore } from "../store.js";
import { Notice } from "../widgets/basics.js";
import { NameOffer } from "../widgets/forms.js";
import { useFilePicker } from "./file-picker.js";
import { type Files, isBusy } from "./intent.js";
import { IntentNotice } from "./intent-notice.js";
import { isProjectId, slugFor, suggestedName } from "./names.js";
import { PublishButtons, requestFrom } from "./press.js";
import { NEW_APP, publisherOf } from "./publisher.js";

// This is kept apart from the component, as the chosen files are, so that it outlasts a new sign-in.
const typedName = new Store<string | undefined>(undefined);
const publisher = () => publisherOf(NEW_APP);

export function NewAppForm() {
  const ownProject = useSession().caller.projectId;
  const { chosen, intent } = useStore(publisher().state);
  const typed = useStore(typedName);
  const name = ownProject || (typed ?? suggestedName(chosen?.name ?? ""));
  const projectId = name.trim();
  const field = useRef<HTMLInputElement>(null);
  const [lacksFiles, setLacksFiles] = useState(false);
  const { picker, isReading } = useFilePicker(publisher(), undefined, () => field.current?.focus());

  function onSubmit(event: SubmitEvent, files: Files | undefined) {
    event.preventDefault();
    setLacksFiles(!files);
    if (!files || isReading || isBusy(intent)) return;
    if (!isProjectId(projectId)) return field.current?.focus();
    publisher().dispatch({ type: "press", request: requestFrom(event, projectId, files), mustBeNew: true });
    forgetNameOnceUsed(name);
  }

  const title = ownProject ? "Publish" : "New app";
  return (
    <form class="card publish" aria-label={title} onSubmit={(event) => onSubmit(event, chosen)}>
      <h2>{title}</h2>
      {picker}
      <label class="field">
        Name
        <input
          ref={field}
          value={name}
          onInput={(event) => typedName.set(event.currentTarget.value)}
          readOnly={Boolean(ownProject)}
          aria-invalid={Boolean(projectId) && !isProjectId(projectId)}
          required
          placeholder="my-app"
          autocomplete="off"
          autocapitalize="none"
          spellcheck={false}
        />
      </label>
      {projectId && !isProjectId(projectId) && (
        <NameOffer name={slugFor(name)} onAccept={(valid) => typedName.set(valid)} />
      )}
      {lacksFiles && !chosen && <Notice tone="info" title="Choose a folder or an archive first." />}
      <PublishButtons isBusy={isBusy(intent)} />
      <IntentNotice publisher={publisher()} />
    </form>
  );
}

/** Clears the field when the form has been emptied, unless the user has typed another name by then. */
function forgetNameOnceUsed(name: string): void {
  const unsubscribe = publisher().state.subscribe(({ intent, chosen }) => {
    if (intent) return;
    if (!chosen && typedName.value === name) typedName.set(undefined);
    unsubscribe();
  });
}
