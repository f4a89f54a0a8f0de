// Runs the state machine of each publish form. They are kept apart from the pages, so that they outlast a change of
// page and a new sign-in. The tab saves each intent, so that a reload neither loses nor repeats it.

import { Alarm } from "../following/alarm.js";
import { appPath, navigate } from "../router.js";
import type { Session } from "../session/session.js";
import { signInState } from "../session/sign-in.js";
import { Store } from "../store.js";
import { afterReload, type Event, type Intent, isBusy, next, type State, workOf } from "./intent.js";
import { work } from "./work.js";

/** Stands for the New app form wherever a project id is expected. */
export const NEW_APP = "";

const STORAGE_PREFIX = "shiponce.intent.";
const publishers = new Map<string, Publisher>();

export class Publisher {
  readonly state: Store<State>;
  /** The fraction of the upload that has been sent. */
  readonly progress = new Store(0);
  /** Ring it when the app has changed, so that the user's own deployment is read again at once. */
  readonly alarm = new Alarm();
  readonly #storageKey: string;
  #running: { work: string; session: Session; stop: AbortController } | undefined;

  constructor(private readonly projectId: string) {
    this.#storageKey = STORAGE_PREFIX + projectId;
    const saved = sessionStorage.getItem(this.#storageKey);
    this.state = new Store(afterReload(saved ? (JSON.parse(saved) as Intent) : undefined));
    signInState.subscribe(() => this.#set(next(this.state.value, { type: "interrupted" })));
  }

  dispatch = (event: Event): void => {
    this.#set(next(this.state.value, event));
    if (this.projectId === NEW_APP) this.#handOver();
  };

  forget(): void {
    this.#set({});
  }

  #set(state: State): void {
    const { intent } = state;
    if (intent) {
      const { id, name, summary, source, labels } = intent.request.files;
      const request = { ...intent.request, files: { id, name, summary, source, labels } };
      sessionStorage.setItem(this.#storageKey, JSON.stringify({ ...intent, request }));
    } else {
      sessionStorage.removeItem(this.#storageKey);
    }
    this.state.set(state);
    this.#startWork();
  }

  /** Stops the work that is no longer needed, and starts what is. Signing out pauses it, and signing in repeats it. */
  #startWork(): void {
    const { intent } = this.state.value;
    const needed = workOf(intent);
    const session = signInState.value.kind === "signed-in" ? signInState.value.session : undefined;
    if (this.#running && this.#running.work === needed && this.#running.session === session) return;
    this.#running?.stop.abort();
    this.#running = undefined;
    if (!intent || !needed || !session) return;
    const stop = new AbortController();
    this.#running = { work: needed, session, stop };
    this.progress.set(0);
    void work(session, intent, {
      signal: stop.signal,
      alarm: this.alarm,
      report: (answer) => this.dispatch({ type: "answer", work: needed, answer }),
      onProgress: (fraction) => this.progress.set(fraction),
    });
  }

  /** Once a new app has a deployment to follow, its intent moves to the app's own page. */
  #handOver(): void {
    const { chosen, intent } = this.state.value;
    if (intent?.phase.name !== "accepted" && intent?.phase.name !== "blocked") return;
    const { projectId, files } = intent.request;
    const target = publisherOf(projectId);
    if (isBusy(target.state.value.intent)) return;
    const hasChosenOthers = chosen !== undefined && chosen.id !== files.id;
    target.#set({ chosen: target.state.value.chosen ?? files, intent });
    this.#set(hasChosenOthers ? { chosen } : {});
    if (location.pathname === "/") navigate(appPath(projectId));
  }
}

export function publisherOf(projectId: string): Publisher {
  const publisher = publishers.get(projectId) ?? new Publisher(projectId);
  publishers.set(projectId, publisher);
  return publisher;
}

/** Goes on with what a reload interrupted, whichever page is open, so that no publish starts at some later time. */
export function resumeSavedIntents(): void {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(STORAGE_PREFIX)) publisherOf(key.slice(STORAGE_PREFIX.length));
  }
}

/** For a user who signs out, so that the next user of the browser finds nothing of theirs. */
export function forgetIntents(): void {
  for (const publisher of publishers.values()) publisher.forget();
  sessionStorage.clear();
}

/** Whether leaving the page would lose files that the user has asked to publish. */
export function hasUnsentFiles(): boolean {
  return [...publishers.values()].some(({ state }) => {
    const { intent } = state.value;
    return intent !== undefined && !intent.source && intent.phase.name !== "filesLost";
  });
}
