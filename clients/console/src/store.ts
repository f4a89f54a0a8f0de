// State that outlives components.

import { useEffect, useState } from "preact/hooks";

/** Holds a value, and tells its subscribers when that is replaced. */
export class Store<T> {
  #value: T;
  readonly #subscribers = new Set<(value: T) => void>();

  constructor(value: T) {
    this.#value = value;
  }

  get value(): T {
    return this.#value;
  }

  set(value: T): void {
    if (value === this.#value) return;
    this.#value = value;
    for (const subscriber of [...this.#subscribers]) subscriber(value);
  }

  /** Calls the subscriber now and after each change. Returns a function that unsubscribes it. */
  subscribe(subscriber: (value: T) => void): () => void {
    this.#subscribers.add(subscriber);
    subscriber(this.#value);
    return () => this.#subscribers.delete(subscriber);
  }
}

/** Returns the store's value, and renders the component again when it changes. */
export function useStore<T>(store: Store<T>): T {
  const [, setRendered] = useState(() => store.value);
  useEffect(() => store.subscribe((value) => setRendered(() => value)), [store]);
  return store.value;
}
