// Decides whether to try again after an error, and pauses first.

import { ShiponceError } from "./errors.js";
import type { Tokens } from "./tokens.js";

export interface CallOptions {
  /** Stops the waiting, which then rejects with the signal's reason. It does not cancel a deployment. */
  signal?: AbortSignal;
  /** Called with false when the client starts to retry, and with true when the service answers again. */
  onConnection?: (isUp: boolean) => void;
}

const FIRST_PAUSE_MS = 100;
const MAX_PAUSE_MS = 2000;
// If this many new tokens in a row are refused, they are wrong and not merely expired.
const MAX_REFRESHES = 2;

/** The failures of one call or watch since it last made progress. */
export class Retries {
  #firstFailureTime: number | undefined;
  #nextPauseMs = FIRST_PAUSE_MS;
  #refreshes = 0;

  constructor(
    private readonly baseUrl: string,
    private readonly tokens: Tokens,
    private readonly giveUpSeconds: number,
    private readonly options: CallOptions,
  ) {}

  /** Records that the service has answered. */
  reset(): void {
    if (this.#firstFailureTime !== undefined) this.options.onConnection?.(true);
    this.#firstFailureTime = undefined;
    this.#nextPauseMs = FIRST_PAUSE_MS;
    this.#refreshes = 0;
  }

  /** Returns when it is time for the next try. Throws if trying again cannot help, or the outage has lasted too long. */
  async pauseOrThrow(error: unknown, token: Promise<string>): Promise<void> {
    this.options.signal?.throwIfAborted();
    if (!(error instanceof ShiponceError)) throw error;
    if (error.code === "unauthenticated" && this.tokens.discard(token) && this.#refreshes++ < MAX_REFRESHES) return;
    if (error.code !== "unavailable") {
      this.reset();
      throw error;
    }

    if (this.#firstFailureTime === undefined) {
      this.#firstFailureTime = Date.now();
      this.options.onConnection?.(false);
    }
    const failingMs = Date.now() - this.#firstFailureTime;
    const leftMs = this.giveUpSeconds * 1000 - failingMs;
    if (leftMs <= 0) {
      const message =
        `shiponce at ${this.baseUrl} is unavailable, after ${Math.round(failingMs / 1000)} s of trying. ` +
        "Check that it is running, that baseUrl is the console's address and, in a browser, that the page's origin " +
        `is in SHIPONCE_CONSOLE_ORIGINS. The last error was: ${error.message}`;
      throw new ShiponceError("unavailable", message, { cause: error });
    }
    // The random factor keeps clients that failed together from all retrying at the same moment.
    await sleep(Math.min(this.#nextPauseMs * (0.5 + Math.random() / 2), leftMs), this.options.signal);
    this.#nextPauseMs = Math.min(this.#nextPauseMs * 2, MAX_PAUSE_MS);
  }
}

/** Rejects at once, with the signal's reason, if the signal is aborted. */
export async function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, milliseconds);
    signal?.addEventListener("abort", wake);
  });
  signal?.throwIfAborted();
}

/** Waits for the promise, but throws the signal's reason as soon as it is aborted. */
export function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason as Error);
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    void promise.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}
