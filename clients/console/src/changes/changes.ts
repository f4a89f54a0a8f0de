// The user's last change to each app, other than a publish: a rollback, a rename, a new domain and so on.

import { type ChangeOptions, type Client, newRequestId, type Result } from "shiponce-client";
import { isOutcomeUnknown } from "../errors.js";
import { Store } from "../store.js";

/** Something that the user should know about a change that has started, with what can be done about it. */
export interface Remark {
  title: string;
  text: string;
  offer?: { label: string; change: Change };
}

export interface Change {
  /** What it is, as in "The rollback failed". */
  noun: string;
  /** What to say once it has succeeded. Without it, the deployment on the page says so. */
  done?: string;
  /** Resolves to undefined if there is no deployment to follow. */
  send(client: Client, options: ChangeOptions): Promise<(Result & { remark?: Remark }) | undefined>;
  /** True if trying it again needs the same care as a publish after a release step was cut off. */
  runsReleaseStep?: boolean;
  /** True if it destroys something. It is then never offered again, so that the user must confirm it again. */
  isDestructive?: boolean;
  /** What to offer if another deployment came first. */
  whenBlocked?: Remark["offer"];
}

export interface SentChange {
  change: Change;
  requestId: string;
  /** Neither of these is set until the service has answered. */
  result?: Result & { remark?: Remark };
  error?: unknown;
}

export const sentChanges = new Store<ReadonlyMap<string, SentChange | undefined>>(new Map());

export function showChange(projectId: string, sent: SentChange | undefined): void {
  sentChanges.set(new Map(sentChanges.value).set(projectId, sent));
}

/** Whether leaving the page would stop a change, such as an import whose archive is still being uploaded. */
export function hasUnansweredChange(): boolean {
  return [...sentChanges.value.values()].some((sent) => sent && !sent.result && !sent.error);
}

/** Resolves, once the service has answered, to whether it accepted the change. */
export async function sendChange(client: Client, projectId: string, change: Change): Promise<boolean> {
  const earlier = sentChanges.value.get(projectId);
  // With the same id, a request that did arrive is not carried out twice.
  const isRepeat = earlier?.change === change && isOutcomeUnknown(earlier.error);
  const sent = { change, requestId: isRepeat ? earlier.requestId : newRequestId() };
  showChange(projectId, sent);
  // The notice is at the top of the page, which may be out of view.
  scrollTo({ top: 0 });
  let answered: SentChange | undefined;
  try {
    const result = await change.send(client, { requestId: sent.requestId, requestedBy: "console" });
    answered = result && { ...sent, result };
  } catch (error) {
    answered = { ...sent, error };
  }
  if (sentChanges.value.get(projectId) === sent) showChange(projectId, answered);
  return !answered || Boolean(answered.result?.sameInputs);
}
