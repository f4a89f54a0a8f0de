// What a backend needs in order to publish: upload, start or join a deployment, and follow it.

import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, Code, ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { type DeploymentEvent, DeploymentState, type StateChange } from "./gen/shiponce/v1/deployment_pb.js";
import { PublishInProgressSchema } from "./gen/shiponce/v1/errors_pb.js";
import { PublishService } from "./gen/shiponce/v1/publish_pb.js";

export type Shiponce = Client<typeof PublishService>;

const TERMINAL = [DeploymentState.SUCCEEDED, DeploymentState.FAILED, DeploymentState.CANCELLED];
// A connection that is cut midway shows as any of these. Connect calls a reset one Aborted.
const CUT = [Code.Unavailable, Code.Canceled, Code.DeadlineExceeded, Code.Internal, Code.Unknown, Code.Aborted];
const MAX_FAILURES = 20;

export function connect(baseUrl: string, token: string): Shiponce {
  const transport = createGrpcTransport({
    baseUrl,
    pingIntervalMs: 30_000, // finds a connection that died without closing
    interceptors: [
      (next) => (request) => {
        request.header.set("authorization", `Bearer ${token}`);
        return next(request);
      },
    ],
  });
  return createClient(PublishService, transport);
}

/** Publishes a .tar.gz or .zip. Losing to another caller is no error: it gives the deployment that won. */
export async function publish(client: Shiponce, projectId: string, slug: string, archive: string) {
  async function* chunks() {
    for await (const chunk of createReadStream(archive)) yield { chunk };
  }
  const { source } = await client.uploadSource(chunks());
  const requestId = randomUUID(); // the same on every try, so that a lost reply cannot deploy twice
  for (let failures = 0; ; failures++) {
    try {
      const request = { projectId, slug, source, requestId, requestedBy: "backend" };
      const { deployment } = await client.publish(request, { timeoutMs: 30_000 });
      return { deploymentId: deployment!.id, started: true, sameInputs: true };
    } catch (error) {
      const [running] = ConnectError.from(error).findDetails(PublishInProgressSchema);
      if (running) return { deploymentId: running.deploymentId, started: false, sameInputs: running.sameInputs };
      await pauseOrThrow(error, failures);
    }
  }
}

/** Passes on each event once and in order, whatever happens to the connection, and returns the terminal one. */
export async function watch(
  client: Shiponce,
  deploymentId: string,
  onEvent: (event: DeploymentEvent) => void,
): Promise<StateChange> {
  let applied = 0n;
  for (let failures = 0; ; failures++) {
    const call = new AbortController();
    try {
      const stream = client.watchDeployment({ deploymentId, afterSequence: applied }, { signal: call.signal });
      for await (const { events } of stream) {
        for (const event of events) {
          if (event.sequence <= applied) continue;
          if (event.sequence > applied + 1n) throw new ConnectError("Events are missing.", Code.Unavailable);
          applied = event.sequence;
          onEvent(event);
          if (event.kind.case === "stateChange" && TERMINAL.includes(event.kind.value.state)) return event.kind.value;
        }
        failures = 0;
      }
      throw new ConnectError("The stream ended before the deployment did.", Code.Unavailable);
    } catch (error) {
      await pauseOrThrow(error, failures, [...CUT, Code.ResourceExhausted]); // a full replica may soon have room
    } finally {
      call.abort();
    }
  }
}

async function pauseOrThrow(error: unknown, failures: number, passing = CUT): Promise<void> {
  if (!(error instanceof ConnectError && passing.includes(error.code)) || failures >= MAX_FAILURES) throw error;
  await sleep(Math.min(100 * 2 ** failures, 10_000) * (0.5 + Math.random()));
}
