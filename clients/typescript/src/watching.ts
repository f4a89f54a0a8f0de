// Reads the log of a deployment or an app, and resumes from the last event whenever the connection is lost.

import type { Connection } from "./connection.js";
import { ShiponceError } from "./errors.js";
import type { Deployment, DeploymentEvent } from "./gen/shiponce/v1/deployment_pb.js";
import type { AppEvent } from "./gen/shiponce/v1/publish_pb.js";
import { PROXY_REFUSED } from "./http.js";
import { type CallOptions, Retries, unlessAborted } from "./retrying.js";
import { type OpenStream, readStream } from "./streams.js";
import { isTerminal, Timeline } from "./timeline.js";

type OpenLog<Event> = OpenStream<{ events: Event[] }>;

/** Yields the events that the timeline has not yet applied, in batches, up to the terminal one. */
export function watchDeployment(
  connection: Connection,
  deploymentId: string,
  timeline: Timeline,
  options: CallOptions,
): AsyncGenerator<DeploymentEvent[], void> {
  const open: OpenLog<DeploymentEvent> = (call) =>
    connection.stub.watchDeployment({ deploymentId, afterSequence: timeline.applied }, call);
  // A watch that starts after the terminal event gets an empty stream. A snapshot confirms that this is the cause.
  const isAtEnd = async () => {
    const { state, lastSequence } = await getSnapshot(connection, deploymentId, options);
    return isTerminal(state) && lastSequence === timeline.applied;
  };
  return watch(connection, timeline, open, isAtEnd, options);
}

/** Yields the state changes of an app's deployments, in batches, and never ends. */
export function watchApp(
  connection: Connection,
  projectId: string,
  timeline: Timeline<AppEvent>,
  options: CallOptions,
): AsyncGenerator<AppEvent[], void> {
  const open: OpenLog<AppEvent> = (call) =>
    connection.stub.watchApp({ projectId, afterSequence: timeline.applied }, call);
  return watch(connection, timeline, open, () => Promise.resolve(false), options);
}

/** Reads a deployment on behalf of a watch, so it is retried for as long as a watch is. */
export async function getSnapshot(connection: Connection, id: string, options: CallOptions): Promise<Deployment> {
  const { stub, reconnectSeconds } = connection;
  const response = await connection.unary(stub.getDeployment, { deploymentId: id }, options, reconnectSeconds);
  return response.deployment as Deployment;
}

async function* watch<Event extends DeploymentEvent | AppEvent>(
  connection: Connection,
  timeline: Timeline<Event>,
  open: OpenLog<Event>,
  isAtEnd: () => Promise<boolean>,
  options: CallOptions,
): AsyncGenerator<Event[], void> {
  const retries = new Retries(connection.baseUrl, connection.tokens, connection.reconnectSeconds, options);
  for (;;) {
    const token = connection.tokens.get();
    const headers = { authorization: `Bearer ${await unlessAborted(token, options.signal)}` };
    try {
      for await (const { events: arrived } of readStream(open, headers, connection.silenceSeconds, options.signal)) {
        const events = timeline.apply(arrived);
        const isKeepAlive = arrived.length === 0;
        if (events.length > 0 || isKeepAlive) retries.reset();
        if (events.length > 0) yield events;
        if (timeline.ended) return;
        if (timeline.hasGap) throw new ShiponceError("unavailable", "The stream skipped an event.");
      }
    } catch (error) {
      await retries.pauseOrThrow(fullAsUnavailable(error), token);
      continue;
    }
    if (await isAtEnd()) return retries.reset();
    await retries.pauseOrThrow(new ShiponceError("unavailable", "The stream ended before the log did."), token);
  }
}

/** A replica may have as many watchers as it allows. That is retried, since another may have room, or this one later. */
function fullAsUnavailable(error: unknown): unknown {
  if (!(error instanceof ShiponceError)) return error;
  const isFull = error.code === "resource_exhausted" && error.reason !== PROXY_REFUSED;
  return isFull ? new ShiponceError("unavailable", error.message, { cause: error }) : error;
}
