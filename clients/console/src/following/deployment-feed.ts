// Follows one deployment to its end. The client keeps the events in order, and reconnects.

import { useEffect, useMemo } from "preact/hooks";
import { type Client, type Deployment, type DeploymentState, isTerminal, Timeline } from "shiponce-client";
import { asError, hasCode, isOutage } from "../errors.js";
import { safeText, toMs } from "../format.js";
import { reportingOutages } from "../session/outages.js";
import { useSession } from "../session/session.js";
import { Store, useStore } from "../store.js";
import { Alarm } from "./alarm.js";
import { pollMs, withStreamSlot } from "./stream-slots.js";

export interface DeploymentView {
  /** Its state may be newer than the log, and is never older. */
  deployment?: Deployment;
  lines: readonly string[];
  /** The states that the log has reached so far, with the time of each. */
  changes: readonly { state: DeploymentState; ms: number }[];
  /** True once nothing more will be added. */
  hasEnded: boolean;
  error?: Error;
}

// A long log arrives as many events, so the page is drawn at most this often.
const DRAW_MS = 40;

export class DeploymentFeed {
  readonly view = new Store<DeploymentView>({ lines: [], changes: [], hasEnded: false });
  readonly #timeline = new Timeline();
  readonly #lines: string[] = [];
  readonly #changes: { state: DeploymentState; ms: number }[] = [];
  #snapshot: Deployment | undefined;
  #drawTimer: ReturnType<typeof setTimeout> | undefined;

  constructor(
    private readonly client: Client,
    private readonly deploymentId: string,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    const options = reportingOutages(signal);
    while (!signal.aborted) {
      try {
        const { deployment } = await this.client.call("getDeployment", { deploymentId: this.deploymentId }, options);
        options.onConnection(true);
        if (!deployment) throw new Error("The service sent no deployment.");
        this.#snapshot = deployment;
        this.#timeline.observe(deployment);
        const hasEnded = deployment.logExpired || (isTerminal(deployment.state) && this.#timeline.ended);
        this.#draw({ hasEnded });
        if (hasEnded) return;
        await withStreamSlot(signal, (whileVisible) => this.#read({ ...options, signal: whileVisible }));
        if (this.#timeline.applied < deployment.lastSequence) await this.#read(options, deployment.lastSequence);
        if (!this.#timeline.ended) await new Alarm().sleep(pollMs(), signal);
      } catch (error) {
        // The next snapshot says so if the log has expired.
        if (isOutage(error) || (hasCode(error, "failed_precondition") && error.reason === "LOG_EXPIRED")) continue;
        return this.#draw({ error: asError(error) });
      }
    }
  }

  /** Resolves to every line that has been printed so far, once those that are still loading have arrived. */
  wholeLog = async (): Promise<readonly string[]> => {
    if (this.#timeline.ended) return this.#lines;
    const { deployment } = await this.client.call("getDeployment", { deploymentId: this.deploymentId });
    const wanted = deployment?.lastSequence ?? 0n;
    const { promise, resolve, reject } = Promise.withResolvers<readonly string[]>();
    const unsubscribe = this.view.subscribe(({ error, hasEnded }) => {
      if (error) reject(error);
      else if (hasEnded || this.#timeline.applied >= wanted) resolve([...this.#lines]);
    });
    return promise.finally(unsubscribe);
  };

  /** Reads on from the last event, up to the sequence `last` or the end of the log. */
  async #read(options: ReturnType<typeof reportingOutages>, last?: bigint): Promise<void> {
    const afterSequence = this.#timeline.applied;
    for await (const event of this.client.watch(this.deploymentId, { ...options, afterSequence })) {
      this.#timeline.apply([event]);
      const { kind, time } = event;
      if (kind.case === "logLine") this.#lines.push(safeText(kind.value.text));
      if (kind.case === "stateChange") this.#changes.push({ state: kind.value.state, ms: time ? toMs(time) : 0 });
      this.#drawTimer ??= setTimeout(() => this.#draw({}), DRAW_MS);
      if (event.sequence === last) return;
    }
  }

  #draw(more: Partial<DeploymentView>): void {
    clearTimeout(this.#drawTimer);
    this.#drawTimer = undefined;
    const { state, url, failure, replacedBy } = this.#timeline.state;
    const shown = this.view.value;
    this.view.set({
      ...shown,
      deployment: this.#snapshot && { ...this.#snapshot, state, url, failure, replacedBy },
      lines: shown.lines.length === this.#lines.length ? shown.lines : [...this.#lines],
      changes: [...this.#changes],
      ...more,
    });
  }
}

export function useDeploymentFeed(deploymentId: string) {
  const { client } = useSession();
  const feed = useMemo(() => new DeploymentFeed(client, deploymentId), [client, deploymentId]);
  useEffect(() => {
    const stop = new AbortController();
    void feed.run(stop.signal);
    return () => stop.abort();
  }, [feed]);
  return { ...useStore(feed.view), wholeLog: feed.wholeLog };
}
