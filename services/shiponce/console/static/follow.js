// Follows a deployment or an app from a browser, and reconnects when the connection is lost. It imports nothing and
// touches no element, so a platform can use it unchanged in its own pages. See docs/console.md.

const TERMINAL_STATES = ["succeeded", "failed", "cancelled"];
// The most events to keep while an earlier one is missing. Any more are sent again after reconnecting.
const MAX_EARLY_EVENTS = 10_000;
// The server sends a keep-alive every 10 seconds, so a stream that is silent for this long is broken.
const SILENCE_MS = 35_000;
// A browser allows six HTTP/1.1 connections to a host, shared by all tabs. Streams use at most four of them, which
// leaves two for other requests.
const STREAM_SLOTS = 4;

export const isTerminal = (state) => TERMINAL_STATES.includes(state);

/** Turns events and snapshots, which may arrive out of order or twice, into one log and one state. It does no I/O. */
export class Timeline {
  /** The state to display: {state, url, failure, replacedBy}. After a snapshot it may be newer than the log. */
  shown = null;
  /** True once the terminal event is applied. A terminal snapshot does not set it: log lines may still be unread. */
  ended = false;
  #shownSequence = 0;
  #earlyEvents = new Map();

  constructor(afterSequence = 0) {
    /** The sequence of the last event that was returned. Reconnect from here. */
    this.applied = afterSequence;
  }

  /** True while an event is missing. The caller should then reconnect from `applied`. */
  get hasGap() {
    return this.#earlyEvents.size > 0;
  }

  /** Returns the events that now continue the log without a gap, in order. No event is ever returned twice. */
  apply(events) {
    const inOrder = [];
    for (const arrived of events) {
      if (this.ended || arrived.sequence <= this.applied) continue;
      if (arrived.sequence === this.applied + 1 || this.#earlyEvents.size < MAX_EARLY_EVENTS)
        this.#earlyEvents.set(arrived.sequence, arrived);
      while (this.#earlyEvents.has(this.applied + 1)) {
        this.applied += 1;
        const event = this.#earlyEvents.get(this.applied);
        this.#earlyEvents.delete(this.applied);
        inOrder.push(event);
        if (event.stateChange) this.#showIfNewer(event.stateChange, event.sequence);
        this.ended = isTerminal(event.stateChange?.state);
        if (this.ended) this.#earlyEvents.clear();
      }
    }
    return inOrder;
  }

  /** Updates `shown` if the snapshot is newer. It never changes `applied`, so no log line is skipped. */
  observe(snapshot) {
    this.#showIfNewer(snapshot, snapshot.lastSequence);
  }

  #showIfNewer({ state, url, failure, replacedBy }, sequence) {
    if (sequence <= this.#shownSequence || isTerminal(this.shown?.state)) return;
    this.shown = { state, url, failure, replacedBy };
    this.#shownSequence = sequence;
  }
}

/** An error that a retry would not fix. `reason` is a stable code, such as "unauthenticated". */
export class Problem extends Error {
  constructor({ status, reason, message }) {
    super(message);
    Object.assign(this, { status, reason });
  }
}

/**
 * Describes an HTTP error that has no `reason`, and so came from a proxy in front of the console. An outage gets status
 * 503. A refusal gets 421, so that a proxy's 401 or 404 is not taken for a wrong token or a missing app.
 */
export function proxyProblem(status) {
  const answered = `A proxy in front of the console answered with HTTP ${status}.`;
  const outage = (advice) => ({ status: 503, reason: "unavailable", message: `${answered} ${advice}` });
  const refusal = (advice) => ({ status: 421, reason: "proxy_refused", message: `${answered} ${advice}` });
  if ([408, 499, 504].includes(status)) return outage("Its time limit passed, such as Traefik's readTimeout. Raise it.");
  if (status === 429) return outage("Its rate limit was reached. Try again shortly.");
  if (status >= 500) return outage("It probably cannot reach the console. Check that the console is running.");
  if (status === 413) return refusal("Raise its limit on request bodies, such as nginx's client_max_body_size.");
  return refusal("Check its routes and its access rules.");
}

/**
 * Calls onUpdate({deployment, events}) with the state to display and the new events, each once and in order.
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
      if (name === "snapshot") {
        snapshot = data;
        timeline.observe(snapshot);
      }
      const events = name === "events" ? timeline.apply(data) : [];
      onUpdate({ deployment: deployment(), events });
      const startedAtEndOfLog = isTerminal(snapshot.state) && snapshot.lastSequence === afterSequence;
      if (timeline.ended || snapshot.logExpired || startedAtEndOfLog) return "done";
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
      if (name === "app" && JSON.stringify(data) !== JSON.stringify(last)) {
        last = data;
        onUpdate(data);
      }
      return "more";
    },
  );
}

/**
 * Reads an event stream, and reopens it from `lastSequence()` whenever it ends. Each event goes to `onMessage`, which
 * returns "more" to keep reading, "again" to reconnect, or "done" to finish. Rejects with a Problem, or when `signal`
 * aborts. `token` is a string, or a function that returns a fresh one. onConnection(false) reports an outage.
 */
async function listen(path, { baseUrl = "", token, signal, onConnection = () => {} }, lastSequence, onMessage) {
  let failures = 0;
  let hasHadMessage = false;
  while (true) {
    const nextStep = await withStreamSlot(async (hasSlot) => {
      const url = `${baseUrl}/api/${path}/events${hasSlot ? "" : "?once"}`;
      const bearer = typeof token === "function" ? await token() : token;
      const headers = { Authorization: `Bearer ${bearer}`, "Last-Event-ID": lastSequence() };
      for await (const [name, data] of readServerSentEvents(url, headers, signal)) {
        if (name === "problem") {
          // The server ends a stream when its token expires, so reconnect with a fresh token. If that one is refused
          // too, the refusal comes as the HTTP status (`atStart`), and is final.
          if (data.status === 401 && !data.atStart) return "again";
          const isOutage = (data.status >= 500 && data.reason !== "internal_error") || data.status === 429;
          // A route that worked earlier may be back soon. Traefik has none while it starts.
          if (isOutage || (hasHadMessage && data.reason === "proxy_refused")) return "lost";
          throw new Problem(data);
        }
        if (failures) onConnection(true);
        failures = 0;
        hasHadMessage = true;
        const nextStep = onMessage(name, data);
        if (nextStep !== "more") return nextStep;
      }
      return "more";
    });
    if (nextStep === "done") return;
    signal?.throwIfAborted();
    if (nextStep === "lost" && failures++ === 0) onConnection(false);
    await wait(pauseBeforeReconnecting(nextStep, failures));
    signal?.throwIfAborted();
  }
}

/** Returns milliseconds. "more" means that the stream ended normally, as it does each time for a tab that polls. */
function pauseBeforeReconnecting(nextStep, failures) {
  if (nextStep === "again") return 200;
  if (nextStep === "more") return globalThis.document?.hidden ? 5000 : 1000;
  return Math.min(200 * 2 ** failures, 5000) * (0.5 + Math.random() / 2);
}

/** Yields [name, data] for each server-sent event. It uses fetch, because EventSource cannot send a token header. */
async function* readServerSentEvents(url, headers, signal) {
  const connection = new AbortController();
  const startSilenceTimer = () => setTimeout(() => connection.abort(), SILENCE_MS);
  const disconnectIfHidden = () => document.hidden && connection.abort("hidden");
  let timer = startSilenceTimer();
  globalThis.document?.addEventListener("visibilitychange", disconnectIfHidden);
  try {
    const signals = AbortSignal.any([connection.signal, ...(signal ? [signal] : [])]);
    const response = await fetch(url, { headers, signal: signals, cache: "no-store" });
    if (!response.ok) {
      const body = await response.json().catch(() => null);
      const problem = body?.reason ? { ...body, status: response.status } : proxyProblem(response.status);
      return yield ["problem", { ...problem, atStart: true }];
    }
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = ""; // the start of an event whose end has not arrived yet
    while (true) {
      const { done, value } = await reader.read();
      if (done) break;
      clearTimeout(timer);
      timer = startSilenceTimer();
      const blocks = (rest + value).split("\n\n");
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
    if (connection.signal.reason !== "hidden") yield ["problem", { status: 503 }];
  } finally {
    clearTimeout(timer);
    globalThis.document?.removeEventListener("visibilitychange", disconnectIfHidden);
    connection.abort();
  }
}

/**
 * Runs work(true) if this tab gets one of the STREAM_SLOTS, and so may keep a stream open. Otherwise it runs
 * work(false), which must fetch only the events that exist now, and disconnect.
 */
async function withStreamSlot(work) {
  const locks = globalThis.document?.hidden ? null : globalThis.navigator?.locks;
  for (let slot = 0; locks && slot < STREAM_SLOTS; slot++) {
    const result = await locks.request(`shiponce-stream-${slot}`, { ifAvailable: true }, (lock) => lock && work(true));
    if (result) return result;
  }
  return work(false);
}

/** Waits for `ms`, or until the tab's visibility changes. */
function wait(ms) {
  return new Promise((resolve) => {
    const timeout = AbortSignal.timeout(Math.round(ms));
    setTimeout(resolve, ms);
    globalThis.document?.addEventListener("visibilitychange", resolve, { signal: timeout });
  });
}
