// Says where the user's own publish stands, and offers what can be done next. Finding another caller's deployment
// already running is shown as information, not as an error.

import { useEffect, useRef, useState } from "preact/hooks";
import { DeploymentState, Operation } from "shiponce-client";
import { confirmDataIsChecked, CUT_OFF_ADVICE } from "../changes/cut-off.js";
import type { Overview } from "../following/overview.js";
import { useStore } from "../store.js";
import { Button, Notice } from "../widgets/basics.js";
import { ask, type Question } from "../widgets/dialog.js";
import { NameOffer } from "../widgets/forms.js";
import type { Intent, Phase } from "./intent.js";
import { anotherSlug, isSlug, slugFor } from "./names.js";
import type { Publisher } from "./publisher.js";

const CANCEL_OTHER: Question = {
  title: "Replace the running build?",
  text: "It is cancelled, with any that waits, and its changes do not go online. Your files are built instead.",
  action: "Replace it",
  isDestructive: true,
};

interface Props {
  publisher: Publisher;
  /** The New app form has none. */
  overview?: Overview;
}

export function IntentNotice({ publisher, overview }: Props) {
  const { intent } = useStore(publisher.state);
  return (
    <div class="intent" aria-live="polite">
      {intent && <PhaseNotice key={intent.phase.name} intent={intent} publisher={publisher} overview={overview} />}
    </div>
  );
}

function PhaseNotice({ intent: { request, phase }, publisher, overview }: Props & { intent: Intent }) {
  const { dispatch } = publisher;
  const files = request.files.name || "Your files";
  const what = request.isPreview ? "preview" : "publish";

  async function onRetry(question?: Question, cancelsOther = false) {
    if (question && !(await ask(question))) return;
    // The New app form has asked about the data already, if the app existed.
    if (!request.isPreview && overview && !(await confirmDataIsChecked(overview))) return;
    dispatch({ type: "tryAgain", cancelsOther });
  }
  const retry = (label = "Try again", question?: Question) => (
    <Button kind="primary" onClick={() => void onRetry(question)}>
      {label}
    </Button>
  );
  const discard = (label = "Dismiss") => (
    <Button kind="plain" onClick={() => dispatch({ type: "discard" })}>
      {label}
    </Button>
  );
  const queueLabel = (isBusy: boolean) =>
    `${request.isPreview ? "Preview" : "Publish"} mine ${isBusy ? "next" : "now"}`;

  switch (phase.name) {
    case "checking":
    case "uploading":
      return (
        <Notice tone="busy" title={`Uploading ${files} to ${request.projectId}`}>
          <UploadProgress publisher={publisher} />
          {discard("Stop")}
        </Notice>
      );
    case "sending":
      return <Notice tone="busy" title={`Starting the ${what} of ${request.projectId}…`} />;
    case "exists": {
      const effect = request.isPreview ? "a preview of it" : "its next release, in place of what it serves now";
      const needsCheck = phase.hasCutOffStep && !request.isPreview;
      const text = `${files} would become ${effect}.${needsCheck ? `\n${CUT_OFF_ADVICE}` : ""}`;
      return (
        <Notice tone="warn" title={`${request.projectId} exists already`} text={text}>
          <Button kind="danger" onClick={() => dispatch({ type: "agreeToReplace" })}>
            {request.isPreview ? "Add the preview" : needsCheck ? "I have checked the data" : "Replace"}
          </Button>
          {discard("Cancel")}
        </Notice>
      );
    }
    case "needsSlug":
      return (
        <Notice tone="warn" title="Choose another link name" text={phase.message}>
          <SlugPrompt phase={phase} onChosen={(slug) => dispatch({ type: "useSlug", slug })} />
          {discard("Discard")}
        </Notice>
      );
    case "blocked": {
      const other = overview?.deployments.find(({ id }) => id === phase.deploymentId);
      const hasEnded = Boolean(other?.endTime);
      // A preview never cancels anything but a preview.
      const mayCancel =
        other?.state === DeploymentState.BUILDING && (!request.isPreview || other.operation === Operation.PREVIEW);
      const [title, text] = hasEnded
        ? ["Your files are not published yet", "The other deployment has ended."]
        : ["Already publishing", "Another deployment came first. It does not have your changes."];
      return (
        <Notice tone="info" title={title} text={text}>
          {retry(queueLabel(!hasEnded))}
          {mayCancel && <Button onClick={() => void onRetry(CANCEL_OTHER, true)}>Replace it</Button>}
          {discard("Discard")}
        </Notice>
      );
    }
    case "callFailed": {
      const title = phase.isOutcomeUnknown ? `The ${what} may not have started` : "Nothing was published";
      return (
        <Notice tone="bad" title={title} text={phase.message}>
          {retry()}
          {discard()}
        </Notice>
      );
    }
    case "filesLost": {
      const text = `The page was reloaded before ${files} had been uploaded to ${request.projectId}. Choose the files again.`;
      return (
        <Notice tone="warn" title="Nothing was published" text={text}>
          {discard()}
        </Notice>
      );
    }
    case "accepted":
      break;
  }

  switch (phase.status) {
    case "queued":
      return (
        <Notice tone="info" title="Your files are next" text="They will be built when the running deployment ends." />
      );
    case "replaced": {
      const { operation, wasForced } = phase;
      const title = wasForced
        ? `An operator's ${operation} stopped your ${what}`
        : `A newer ${operation} replaced yours`;
      const text = `An operator forced that ${operation} in order to stop changes like yours. Publishing may undo it.`;
      const question =
        wasForced && !request.isPreview ? { title: "Publish anyway?", text, action: "Publish anyway" } : undefined;
      return (
        <Notice tone="info" title={title} text="It does not have your changes.">
          {retry(queueLabel(!phase.isFinal), question)}
          {discard("Discard")}
        </Notice>
      );
    }
    case "cancelled":
      return (
        <Notice tone="warn" title={`Your ${what} was cancelled`} text={`${files} did not go online.`}>
          {retry()}
          {discard()}
        </Notice>
      );
    case "failed": {
      const text = phase.mayRetry ? `${files} did not go online. Try again sends the same files.` : CUT_OFF_ADVICE;
      return (
        <Notice tone="bad" title={`Your ${what} failed`} text={text}>
          {phase.mayRetry && retry()}
          {discard()}
        </Notice>
      );
    }
    default: {
      const text = `The same files are already being ${what}ed. You are following that build.`;
      return phase.isShared ? <Notice tone="info" title={`Already ${what}ing`} text={text} /> : null;
    }
  }
}

function UploadProgress({ publisher }: Props) {
  const fraction = useStore(publisher.progress);
  // Before and after the transfer, the browser reads the files and the console packs them, for an unknown time.
  if (fraction <= 0 || fraction >= 1) return <progress key="unknown" aria-label="Upload" />;
  return <progress key="known" aria-label="Upload" value={fraction} />;
}

interface SlugPromptProps {
  phase: Phase & { name: "needsSlug" };
  onChosen: (slug: string) => void;
}

/** This is not a form, because the New app form contains it. */
function SlugPrompt({ phase, onChosen }: SlugPromptProps) {
  const [typed, setTyped] = useState(anotherSlug(phase.refusedSlug));
  const field = useRef<HTMLInputElement>(null);
  useEffect(() => field.current?.select(), []);
  const slug = typed.trim().toLowerCase();
  const submit = () => (isSlug(slug) ? onChosen(slug) : field.current?.focus());

  function onKeyDown(event: KeyboardEvent) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    submit();
  }

  return (
    <>
      <input
        ref={field}
        value={typed}
        onInput={(event) => setTyped(event.currentTarget.value)}
        onKeyDown={onKeyDown}
        aria-label="Link name"
        aria-invalid={!isSlug(slug)}
        autocapitalize="none"
        spellcheck={false}
      />
      {slug && !isSlug(slug) && <NameOffer name={slugFor(typed)} onAccept={setTyped} />}
      <Button kind="primary" onClick={submit}>
        Use this name
      </Button>
    </>
  );
}
