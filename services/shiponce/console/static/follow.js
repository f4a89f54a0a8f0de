// Follows a deployment or an app from a browser, across lost connections. It imports nothing and touches no
// element, so a platform can use it as it is. See docs/console.md.

const TERMINAL_STATES = ["succeeded", "failed", "cancelled"];
const MAX_HELD = 10_000;
// The server sends a keep-alive every 10 seconds.
const SILENCE_MS = 35_000;
// A browser gives all tabs together six HTTP/1.1 connections to a host. Streams leave two for everything else.
const STREAM_SLOTS = 4;

export const isTerminal = (state) => TERMINAL_STATES.includes(state);

/** The client rules: how events and snapshots, in any order, become one log and one state. It does no I/O. */
export class Timeline {
  /** What to show: {state, url, failure, replacedBy}. A snapshot may put it ahead of the log. */
  shown = null;
  /** True once the terminal event is applied. A terminal snapshot is not enough: lines may still be due. */
  ended = false;
  #shownSequence = 0;
  #held = new Map();

  constructor(afterSequence = 0) {
    /** The place in the log. Ask for what comes after it. */
    this.applied = afterSequence;
  }

  /** True while an event is missing: ask again from `applied`. */
  get hasGap() {
    return this.#held.size > 0;
  }

  /** Returns the events that are now due, in order. None is ever returned twice. */
  apply(events) {
    const due = [];
    for (const arrived of events) {
      if (this.ended || arrived.sequence <= this.applied) continue;
      if (arrived.sequence === this.applied + 1 || this.#held.size < MAX_HELD)
        this.#held.set(arrived.sequence, arrived);
      for (let event; (event = this.#held.get(this.applied + 1));) {
        this.#held.delete(++this.applied);
        due.push(event);
        if (event.stateChange) this.#show(event.stateChange, event.sequence);
        this.ended = isTerminal(event.stateChange?.state);
        if (this.ended) this.#held.clear();
      }
    }
    return due;
  }

  /** A newer snapshot advances what is shown, and never the place in the log. */
  observe(snapshot) {
    this.#show(snapshot, snapshot.lastSequence);
  }

  #show({ state, url, failure, replacedBy }, sequence) {
    if (sequence <= this.#shownSequence || isTerminal(this.shown?.state)) return;
    this.shown = { state, url, failure, replacedBy };
    this.#shownSequence = sequence;
  }
}

/** A refusal that trying again cannot cure. `reason` is stable, such as "unauthenticated". */
export class Problem extends Error {
  constructor({ status, reason, message }) {
    super(message);
    Object.assign(this, { status, reason });
  }
}

/**
 * Calls onUpdate({deployment, events}) with the state to show and the events that are due, each once and in order.
 * Resolves to the deployment when its log has ended. Takes afterSequence, and the options of `listen`.
 */
export async function followDeployment(deploymentId, { onUpdate = () => {}, afterSequence = 0, ...options }) {
  const timeline = new Timeline(afterSequence);
  let snapshot;
  const deployment = () => ({ ...snapshot, ...timeline.shown });

  await listen(
    `deployments/${encodeURIComponent(deploymentId)}`,
    options,
    () => timeline.applied,
    (name, data) => {
      if (name === "snapshot") timeline.observe((snapshot = data));
      const events = name === "events" ? timeline.apply(data) : [];
      onUpdate({ deployment: deployment(), events });
      const nothingToCome = isTerminal(snapshot.state) && snapshot.lastSequence === afterSequence;
      if (timeline.ended || snapshot.logExpired || nothingToCome) return "done";
      return name === "events" && timeline.hasGap ? "again" : "more";
    },
  );
  return deployment();
}

/** Calls onUpdate({app, deployments, nextPageToken}) now and after each change, whoever made it. It never resolves. */
export function followApp(projectId, { onUpdate, ...options }) {
  let last;
  return listen(
    `apps/${encodeURIComponent(projectId)}`,
    options,
    () => last?.app?.lastSequence ?? 0,
    (name, data) => {
      if (name === "app" && JSON.stringify(data) !== JSON.stringify(last)) onUpdate((last = data));
      return "more";
    },
  );
}

/**
 * Reads a stream, and opens it again from `place()` until `take` says "done". Rejects with a Problem, or when
 * `signal` aborts. `token` is a string, or a function that gives a fresh one. onConnection(false) tells of an outage.
 */
async function listen(path, { baseUrl = "", token, signal, onConnection = () => {} }, place, take) {
  for (let failures = 0; ;) {
    const verdict = await withStreamSlot(async (hasSlot) => {
      const url = `${baseUrl}/api/${path}/events${hasSlot ? "" : "?once"}`;
      const bearer = typeof token === "function" ? await token() : token;
      const headers = { Authorization: `Bearer ${bearer}`, "Last-Event-ID": place() };
      for await (const [name, data] of messages(url, headers, signal)) {
        if (name === "problem") {
          // A stream ends when its token does. A fresh token that is refused too is refused with a status.
          if (data.status === 401 && !data.atStart) return "again";
          const isOutage = (data.status >= 500 && data.reason !== "internal_error") || data.status === 429;
          if (isOutage) return "lost";
          throw new Problem(data);
        }
        if (failures) onConnection(true);
        failures = 0;
        const verdict = take(name, data);
        if (verdict !== "more") return verdict;
      }
      return "more";
    });
    if (verdict === "done") return;
    signal?.throwIfAborted();
    if (verdict === "lost" && failures++ === 0) onConnection(false);
    const pause = { again: 200, more: globalThis.document?.hidden ? 5000 : 1000 }[verdict];
    await wait(pause ?? Math.min(200 * 2 ** failures, 5000) * (0.5 + Math.random() / 2));
    signal?.throwIfAborted();
  }
}

/** Yields [name, data] for each server-sent event. EventSource would do, but it cannot send a token as a header. */
async function* messages(url, headers, signal) {
  const hangUp = new AbortController();
  const silence = () => setTimeout(() => hangUp.abort(), SILENCE_MS);
  const leaveIfHidden = () => document.hidden && hangUp.abort("hidden");
  let timer = silence();
  globalThis.document?.addEventListener("visibilitychange", leaveIfHidden);
  try {
    const signals = AbortSignal.any([hangUp.signal, ...(signal ? [signal] : [])]);
    const response = await fetch(url, { headers, signal: signals, cache: "no-store" });
    if (!response.ok) return yield ["problem", { ...(await response.json()), status: response.status, atStart: true }];
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", read; !(read = await reader.read()).done;) {
      clearTimeout(timer);
      timer = silence();
      const blocks = (rest + read.value).split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        const field = (name) =>
          block
            .split("\n")
            .find((line) => line.startsWith(`${name}: `))
            ?.slice(name.length + 2);
        if (field("data")) yield [field("event"), JSON.parse(field("data"))];
      }
    }
  } catch {
    if (hangUp.signal.reason !== "hidden") yield ["problem", { status: 503 }];
  } finally {
    clearTimeout(timer);
    globalThis.document?.removeEventListener("visibilitychange", leaveIfHidden);
    hangUp.abort();
  }
}

/** Runs work(true) if this tab may hold a stream open. Otherwise work(false) asks for what is there, and hangs up. */
async function withStreamSlot(work) {
  const locks = globalThis.document?.hidden ? null : globalThis.navigator?.locks;
  for (let slot = 0; locks && slot < STREAM_SLOTS; slot++) {
    const result = await locks.request(`shiponce-stream-${slot}`, { ifAvailable: true }, (lock) => lock && work(true));
    if (result) return result;
  }
  return work(false);
}

/** Ends early when the tab comes back into view. */
function wait(ms) {
  return new Promise((resolve) => {
    const timeout = AbortSignal.timeout(Math.round(ms));
    setTimeout(resolve, ms);
    globalThis.document?.addEventListener("visibilitychange", resolve, { signal: timeout });
  });
}
