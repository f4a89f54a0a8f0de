// The client rules: how events and snapshots, in whatever order they arrive, become one log and one state.

import { create } from "@bufbuild/protobuf";
import {
  type Deployment,
  type DeploymentEvent,
  DeploymentState,
  type StateChange,
  StateChangeSchema,
} from "./gen/shiponce/v1/deployment_pb.js";
import type { AppEvent } from "./gen/shiponce/v1/publish_pb.js";

// Early events past this many are dropped. Asking again from `applied` brings them back.
const MAX_HELD = 10_000;

/** Whether a deployment in this state has ended, and so will never change again. */
export function isTerminal(state: DeploymentState): boolean {
  return [DeploymentState.SUCCEEDED, DeploymentState.FAILED, DeploymentState.CANCELLED].includes(state);
}

/**
 * One watcher's view of a deployment's log or an app's. It does no I/O.
 *
 * An app's log tells of many deployments, so it has no end and no single `state`.
 */
export class Timeline<Event extends DeploymentEvent | AppEvent = DeploymentEvent> {
  /** The place in the log. Ask for what comes after it. */
  applied: bigint;
  /** What to show. A snapshot may put it ahead of the log. */
  state: StateChange = create(StateChangeSchema);
  /** True once the terminal event is applied. A terminal snapshot is not enough: lines may still be due. */
  ended = false;
  #stateSequence = 0n;
  readonly #held = new Map<bigint, Event>();

  constructor(afterSequence: bigint | number = 0n) {
    this.applied = BigInt(afterSequence);
  }

  /** True while an event is missing: ask again from `applied`. */
  get hasGap(): boolean {
    return this.#held.size > 0;
  }

  /** Returns the events that are now due, in order. None is ever returned twice. */
  apply(events: Iterable<Event>): Event[] {
    const due: Event[] = [];
    for (const arrived of events) {
      if (this.ended) break;
      if (arrived.sequence === this.applied + 1n) {
        for (let event: Event | undefined = arrived; event; event = this.#held.get(this.applied + 1n)) {
          due.push(event);
          this.#held.delete(++this.applied);
          if ("kind" in event && event.kind.case === "stateChange") this.#enter(event.kind.value);
        }
      } else if (arrived.sequence > this.applied && this.#held.size < MAX_HELD) {
        this.#held.set(arrived.sequence, arrived);
      }
    }
    return due;
  }

  /** A newer snapshot advances `state`, and never the place in the log. */
  observe({ state, url, failure, replacedBy, lastSequence }: Deployment): void {
    this.#show(create(StateChangeSchema, { state, url, failure, replacedBy }), lastSequence);
  }

  #enter(change: StateChange): void {
    this.#show(change, this.applied);
    if (isTerminal(change.state)) {
      this.ended = true;
      this.#held.clear();
    }
  }

  #show(state: StateChange, sequence: bigint): void {
    if (sequence > this.#stateSequence && !isTerminal(this.state.state)) {
      this.state = state;
      this.#stateSequence = sequence;
    }
  }
}
