// The behaviour of a Publish button, without React: it publishes, follows, and notices what others publish.

import { type ButtonState, INITIAL_STATE, statusOf, webUrl } from "./button-state.js";
import { Client, type PublishOptions, type PublishSource } from "./client.js";
import type { ClientOptions } from "./connection.js";
import { ShiponceError } from "./errors.js";
import type { Update } from "./following.js";
import { type Deployment, DeploymentState } from "./gen/shiponce/v1/deployment_pb.js";
import { changesLiveRelease } from "./operations.js";
import type { Outcome, Result } from "./results.js";
import { type CallOptions, sleep } from "./retrying.js";

export interface ButtonOptions extends ClientOptions, Omit<PublishOptions, "requestId" | keyof CallOptions> {
  projectId: string;
  /** What to publish, or a function that is called at each press to get it. */
  source: PublishSource | (() => PublishSource | Promise<PublishSource>);
}

// An idle button polls. A stream would hold one of the six connections that a browser allows to an HTTP/1.1 host.
const POLL_MS = 2000;
const POLL_AFTER_ERROR_MS = 10_000;
const MAX_LINES = 5000;

/** The state of one app's button. It talks to the service only while it has a subscriber, or during a press. */
export class Button {
  #options: ButtonOptions;
  #client: Client;
  #state = INITIAL_STATE;
  #listener: (() => void) | undefined;
  // The answer to the last press, until its deployment has been followed to its end.
  #result: Result | undefined;
  // Aborting it makes the loop in `#run` drop what it is waiting for, and look again at what to do.
  #step = new AbortController();

  constructor(options: ButtonOptions) {
    this.#options = options;
    this.#client = this.#newClient();
  }

  /** Takes newer options for the same console and project. `fetch` and the time limits change only with the token. */
  configure(options: ButtonOptions): void {
    const hasNewToken = typeof options.token === "string" && options.token !== this.#options.token;
    this.#options = options;
    if (hasNewToken) {
      this.#client = this.#newClient();
      if (!this.#result) this.#step.abort();
    }
  }

  readonly getState = (): ButtonState => this.#state;

  /** There is one subscriber at a time. Returns the function that unsubscribes it. */
  readonly subscribe = (listener: () => void): (() => void) => {
    const subscription = new AbortController();
    this.#listener = listener;
    void this.#run(subscription.signal);
    return () => {
      this.#listener = undefined;
      subscription.abort();
      this.#step.abort();
    };
  };

  /** Publishes, unless the last press is still under way. A press goes through even if the subscriber then leaves. */
  readonly press = (): void => {
    if (this.#state.status === "publishing") return;
    this.#set({ status: "publishing", outcome: undefined, error: undefined });
    this.#publish().catch((error: unknown) => this.#set({ status: "error", error: asError(error) }));
  };

  async #publish(): Promise<void> {
    const { projectId, source, slug, defaultSlug, labels, noCache, onConflict, requestedBy = "button" } = this.#options;
    const files = typeof source === "function" ? await source() : source;
    const options = { slug, defaultSlug, labels, noCache, onConflict, requestedBy };
    this.#result = await this.#client.publish(projectId, files, options);
    this.#step.abort();
  }

  async #run(subscription: AbortSignal): Promise<void> {
    while (!subscription.aborted) {
      const { signal } = (this.#step = new AbortController());
      const result = this.#result;
      try {
        await (result ? this.#followPress(result, signal) : this.#lookAtApp(signal));
      } catch (error) {
        if (signal.aborted) continue;
        const changes = { error: asError(error), othersPublishing: false };
        if (result) {
          this.#result = undefined;
          this.#set({ ...changes, status: "error" });
        } else if (this.#state.status === "idle") {
          this.#set(changes);
        }
        await sleep(POLL_AFTER_ERROR_MS, signal).catch(() => undefined);
      }
    }
  }

  async #followPress(result: Result, signal: AbortSignal): Promise<void> {
    const outcome = await this.#follow(result, result.sameInputs ? result.deploymentId : "", signal);
    this.#result = undefined;
    this.#set({ status: statusOf(outcome), outcome });
  }

  /** Reads the app, and follows its running deployment if it has one. */
  async #lookAtApp(signal: AbortSignal): Promise<void> {
    if (globalThis.document?.hidden) return sleep(POLL_MS, signal);
    const app = await this.#client
      .call("getApp", { projectId: this.#options.projectId }, this.#callOptions(signal))
      .then(
        (response) => response.app,
        (error: unknown) => {
          if (error instanceof ShiponceError && error.code === "not_found") return undefined;
          throw error;
        },
      );
    signal.throwIfAborted();

    // "Published" stops being true once another deployment is live.
    const { status, outcome } = this.#state;
    const isOutdated = status === "succeeded" && app?.liveDeploymentId !== outcome?.deployment.id;
    const reset = isOutdated || status === "idle" ? { status: "idle" as const, error: undefined } : {};
    this.#set({ url: app && !app.offline ? webUrl(app.url) : "", connected: true, ...reset });
    if (app?.runningDeploymentId) await this.#follow(app.runningDeploymentId, "", signal);
    else await sleep(POLL_MS, signal);
  }

  /** `ownId` is the deployment that is known to have this button's change, if there is one. */
  async #follow(target: Result | string, ownId: string, signal: AbortSignal): Promise<Outcome> {
    // A preview or a change of domains is shown only if it kept a press from starting.
    const isShown = ({ operation }: Deployment) => changesLiveRelease(operation) || typeof target !== "string";
    const onUpdate = ({ deployment, events }: Update) => {
      signal.throwIfAborted();
      if (!isShown(deployment)) return this.#set({ othersPublishing: false, connected: true });
      const added = events.flatMap(({ kind }) => (kind.case === "logLine" ? [kind.value.text] : []));
      const isFirstUpdate = events.length === 0;
      const lines = isFirstUpdate ? [] : [...this.#state.lines, ...added].slice(-MAX_LINES);
      const othersPublishing = deployment.id !== ownId && changesLiveRelease(deployment.operation);
      this.#set({ deployment, lines, othersPublishing, connected: true });
    };
    const outcome = await this.#client.follow(target, { onUpdate, ...this.#callOptions(signal) });
    signal.throwIfAborted();
    const { deployment } = outcome;
    const isLive = deployment.state === DeploymentState.SUCCEEDED && changesLiveRelease(deployment.operation);
    const url = isLive ? webUrl(deployment.url) : this.#state.url;
    if (isShown(deployment)) this.#set({ deployment, url, othersPublishing: false });
    return outcome;
  }

  #callOptions(signal: AbortSignal): CallOptions {
    return { signal, onConnection: (connected) => this.#set({ connected }) };
  }

  #newClient(): Client {
    // The token is read when it is needed, so that a call which is under way gets the newest one.
    const token = () => (typeof this.#options.token === "function" ? this.#options.token() : this.#options.token);
    return new Client({ ...this.#options, token });
  }

  #set(changes: Partial<ButtonState>): void {
    const keys = Object.keys(changes) as (keyof ButtonState)[];
    if (keys.every((key) => changes[key] === this.#state[key])) return;
    this.#state = { ...this.#state, ...changes };
    this.#listener?.();
  }
}

function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}
