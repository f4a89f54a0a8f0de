// Turns events and snapshots, which may arrive out of order or twice, into one ordered log and one current state.

import { create } from "@bufbuild/protobuf";
import {
  type Deployment,
  type DeploymentEvent,
  DeploymentState,
  type StateChange,
  StateChangeSchema,
} from "./gen/shiponce/v1/deployment_pb.js";
import type { AppEvent } from "./gen/shiponce/v1/publish_pb.js";

// The most events to keep while an earlier one is missing. Any more are dropped, and are sent again when the watcher
// reconnects from `applied`.
const MAX_EARLY_EVENTS = 10_000;

/** Whether a deployment in this state has ended, and so will never change again. */
export function isTerminal(state: DeploymentState): boolean {
  return [DeploymentState.SUCCEEDED, DeploymentState.FAILED, DeploymentState.CANCELLED].includes(state);
}

/**
 * One watcher's view of a deployment's log or an app's. It does no I/O.
 *
 * An app's log covers many deployments, so it has no end and no single `state`.
 */
export class Timeline<Event extends DeploymentEvent | AppEvent = DeploymentEvent> {
  /** The sequence of the last event that was returned. Pass it as `afterSequence` when reconnecting. */
  applied: bigint;
  /** The state to display. After a snapshot it may be newer than the last event that was applied. */
  state: StateChange = create(StateChangeSchema);
  /** True once the terminal event is applied. A terminal snapshot does not set it: log lines may still be unread. */
  ended = false;
  #stateSequence = 0n;
  readonly #earlyEvents = new Map<bigint, Event>();

  constructor(afterSequence: bigint | number = 0n) {
    this.applied = BigInt(afterSequence);
  }

  /** True while an event is missing. The watcher should then reconnect from `applied`. */
  get hasGap(): boolean {
    return this.#earlyEvents.size > 0;
  }

  /** Returns the events that now continue the log without a gap, in order. No event is ever returned twice. */
  apply(events: Iterable<Event>): Event[] {
    const inOrder: Event[] = [];
    for (const arrived of events) {
      if (this.ended) break;
      if (arrived.sequence === this.applied + 1n) {
        // Apply this event, and then any that arrived early and were waiting for it.
        for (let event: Event | undefined = arrived; event; event = this.#earlyEvents.get(this.applied + 1n)) {
          inOrder.push(event);
          this.#earlyEvents.delete(++this.applied);
          if ("kind" in event && event.kind.case === "stateChange") this.#applyStateChange(event.kind.value);
        }
      } else if (arrived.sequence > this.applied && this.#earlyEvents.size < MAX_EARLY_EVENTS) {
        this.#earlyEvents.set(arrived.sequence, arrived);
      }
    }
    return inOrder;
  }

  /** Updates `state` if the snapshot is newer. It never changes `applied`, so no log line is skipped. */
  observe({ state, url, failure, replacedBy, lastSequence }: Deployment): void {
    this.#setStateIfNewer(create(StateChangeSchema, { state, url, failure, replacedBy }), lastSequence);
  }

  #applyStateChange(change: StateChange): void {
    this.#setStateIfNewer(change, this.applied);
    if (isTerminal(change.state)) {
      this.ended = true;
      this.#earlyEvents.clear();
    }
  }

  #setStateIfNewer(state: StateChange, sequence: bigint): void {
    if (sequence > this.#stateSequence && !isTerminal(this.state.state)) {
      this.state = state;
      this.#stateSequence = sequence;
    }
  }
}
