// The state machine of a publish form. It does no I/O.
//
// Pressing Publish fixes an intent: these files, to this app. From then on only the user changes or drops it. What the
// service says moves it from phase to phase, and ends it only by reporting that these files were published.

import type { UploadedSource } from "shiponce-client";

export type Source = UploadedSource | { reference: string };

/** A folder or archive that the user has chosen, or a source that the service has already. */
export interface Files {
  readonly id: string;
  readonly name: string;
  readonly summary: string;
  /** Set if there is nothing to upload. */
  readonly source?: Source;
  /** Those that the source was published with. Without them, the app keeps its labels. */
  readonly labels?: Record<string, string>;
}

/** What the user asked for. It never changes. */
export interface Request {
  readonly id: string;
  readonly projectId: string;
  readonly files: Files;
  readonly isPreview: boolean;
  readonly noCache: boolean;
}

/** What has become of the deployment that has the user's files. */
export type Progress =
  | { status: "queued" | "running" | "succeeded" | "cancelled" }
  | { status: "failed"; mayRetry: boolean }
  /** A deployment with other files took its place. While that runs, it too may be replaced, by the user's files. */
  | { status: "replaced"; isFinal: boolean; operation: string; wasForced: boolean };

export type Phase =
  /** Asking the service whether the app exists. */
  | { name: "checking" }
  /** The app exists although the user meant to make a new one, so the user must decide. */
  | { name: "exists"; hasCutOffStep: boolean }
  | { name: "uploading" }
  | { name: "sending" }
  | { name: "needsSlug"; refusedSlug: string; message: string }
  /** A deployment with other files was running, so nothing was started. */
  | { name: "blocked"; deploymentId: string }
  /** `firstId` is the deployment that the service answered with. `deploymentId` is that, or one that replaced it. */
  | ({ name: "accepted"; firstId: string; deploymentId: string; isShared: boolean } & Progress)
  | { name: "callFailed"; message: string; isOutcomeUnknown: boolean }
  /** The page was reloaded before the upload ended, and a browser cannot read the files again unasked. */
  | { name: "filesLost" };

export interface Intent {
  readonly request: Request;
  readonly phase: Phase;
  /** True until the app is known to be the user's own, or the user agrees to replace it. */
  readonly mustBeNew: boolean;
  readonly source?: Source;
  readonly slug?: string;
  readonly onConflict: "reject" | "queue" | "replace";
  /** Counts the requests to the service. One whose outcome is unknown is sent again under the same number. */
  readonly attempt: number;
  /** Counts the phases, so that the late answer to an earlier phase's work is ignored. */
  readonly step: number;
}

export interface State {
  /** What the next press will publish. Changing it never affects the intent. */
  readonly chosen?: Files;
  readonly intent?: Intent;
}

export type UserEvent =
  | { type: "choose"; files: Files }
  | { type: "removeFiles" }
  | { type: "press"; request: Request; mustBeNew: boolean }
  | { type: "agreeToReplace" }
  | { type: "useSlug"; slug: string }
  | { type: "tryAgain"; cancelsOther?: boolean }
  | { type: "discard" };

/** What the work of a phase found. */
export type Answer =
  | { type: "checked"; exists: boolean; hasCutOffStep: boolean }
  | { type: "uploaded"; source: Source }
  | { type: "answered"; deploymentId: string; sameInputs: boolean; isShared: boolean }
  | { type: "slugRefused"; slug: string; message: string }
  | { type: "callFailed"; message: string; isOutcomeUnknown: boolean }
  | { type: "observed"; deploymentId: string; progress: Progress };

export type Event =
  | UserEvent
  | { type: "answer"; work: string; answer: Answer }
  /** The work was stopped for an unknown time, by a reload or a change of sign-in. */
  | { type: "interrupted" };

/** Names the work that the intent needs now. It is undefined if the intent waits for the user. */
export function workOf(intent: Intent | undefined): string | undefined {
  if (!intent) return undefined;
  return isBusy(intent) || isFollowed(intent.phase) ? `${intent.request.id}/${intent.step}` : undefined;
}

export const requestIdOf = (intent: Intent): string => `${intent.request.id}-${intent.attempt}`;

/** While this is true, another press is ignored. */
export function isBusy(intent: Intent | undefined): boolean {
  return ["checking", "uploading", "sending"].includes(intent?.phase.name ?? "");
}

function isFollowed(phase: Phase): boolean {
  if (phase.name !== "accepted") return false;
  return phase.status === "queued" || phase.status === "running" || (phase.status === "replaced" && !phase.isFinal);
}

/** Whether the service may have started a deployment for the intent, which dropping the intent would not stop. */
function mayHaveStarted({ phase }: Intent): boolean {
  return (
    phase.name === "sending" || phase.name === "accepted" || (phase.name === "callFailed" && phase.isOutcomeUnknown)
  );
}

export function next(state: State, event: Event): State {
  const { chosen, intent } = state;
  switch (event.type) {
    case "choose":
      return { chosen: event.files, intent };
    case "removeFiles":
      return intent && intent.request.files.id === chosen?.id && !mayHaveStarted(intent) ? {} : { intent };
    case "press": {
      if (isBusy(intent)) return state;
      const { request, mustBeNew } = event;
      const fixed = {
        request,
        mustBeNew,
        source: request.files.source,
        onConflict: "reject" as const,
        attempt: 1,
        step: 0,
      };
      return { chosen, intent: begin(fixed) };
    }
    case "discard":
      // A request that is on its way cannot be taken back, so the user must see its answer.
      return intent?.phase.name === "sending" ? state : { chosen };
    case "interrupted":
      // Someone may have made the app since it was checked.
      return intent?.phase.name === "sending" && intent.mustBeNew ? { chosen, intent: begin(intent) } : state;
    case "answer":
      return intent && event.work === workOf(intent) ? applyAnswer(chosen, intent, event.answer) : state;
    default:
      return intent ? { chosen, intent: applyDecision(intent, event) } : state;
  }
}

function applyDecision(intent: Intent, event: UserEvent): Intent {
  const { phase } = intent;
  const asNewRequest = { ...intent, attempt: intent.attempt + 1 };
  if (event.type === "agreeToReplace" && phase.name === "exists") return begin({ ...intent, mustBeNew: false });
  if (event.type === "useSlug" && phase.name === "needsSlug") return begin({ ...asNewRequest, slug: event.slug });
  if (event.type !== "tryAgain") return intent;
  if (phase.name === "callFailed") return begin(phase.isOutcomeUnknown ? intent : asNewRequest);
  const hasLost = phase.name === "blocked" || (phase.name === "accepted" && endedWithRetry(phase));
  return hasLost ? begin({ ...asNewRequest, onConflict: event.cancelsOther ? "replace" : "queue" }) : intent;
}

function endedWithRetry(progress: Progress): boolean {
  return progress.status === "failed" ? progress.mayRetry : ["cancelled", "replaced"].includes(progress.status);
}

function applyAnswer(chosen: Files | undefined, intent: Intent, answer: Answer): State {
  const now = (changed: Intent) => ({ chosen, intent: changed });
  switch (answer.type) {
    case "checked":
      return now(
        answer.exists ? enter(intent, { name: "exists", hasCutOffStep: answer.hasCutOffStep }) : proceed(intent),
      );
    case "uploaded":
      // Someone may have made the app during the upload, so this checks again.
      return now(begin({ ...intent, source: answer.source }));
    case "slugRefused":
      return now(enter(intent, { name: "needsSlug", refusedSlug: answer.slug, message: answer.message }));
    case "callFailed": {
      const { message, isOutcomeUnknown } = answer;
      return now(enter(intent, { name: "callFailed", message, isOutcomeUnknown }));
    }
    case "answered": {
      const { deploymentId, isShared } = answer;
      if (!answer.sameInputs) return now(enter(intent, { name: "blocked", deploymentId }));
      const phase = { name: "accepted", firstId: deploymentId, deploymentId, isShared } as const;
      return now(
        enter(
          { ...intent, mustBeNew: false },
          { ...phase, status: intent.onConflict === "queue" ? "queued" : "running" },
        ),
      );
    }
    case "observed": {
      if (intent.phase.name !== "accepted") return now(intent);
      if (answer.progress.status === "succeeded") {
        // The files of a preview stay chosen, because the user may well publish them next.
        return chosen?.id === intent.request.files.id && !intent.request.isPreview ? {} : { chosen };
      }
      const { name, firstId, isShared } = intent.phase;
      return now({
        ...intent,
        phase: { name, firstId, isShared, deploymentId: answer.deploymentId, ...answer.progress },
      });
    }
  }
}

type WithoutPhase = Omit<Intent, "phase">;

const enter = (intent: WithoutPhase, phase: Phase): Intent => ({ ...intent, phase, step: intent.step + 1 });
const begin = (intent: WithoutPhase) => (intent.mustBeNew ? enter(intent, { name: "checking" }) : proceed(intent));
const proceed = (intent: WithoutPhase) => enter(intent, { name: intent.source ? "sending" : "uploading" });

/** The state of a reloaded page, given the intent that was saved. Only files that were uploaded are still there. */
export function afterReload(intent: Intent | undefined): State {
  if (!intent) return {};
  if (!intent.source) return { intent: enter(intent, { name: "filesLost" }) };
  const { files } = intent.request;
  if (files.source) return { chosen: files, intent };
  const summary = "As uploaded before the reload. Choose it again to include any changes.";
  return { chosen: { ...files, summary, source: intent.source }, intent };
}
