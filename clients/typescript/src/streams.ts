// Reads one server stream, without retries.

import type { AuthHeaders } from "./connection.js";
import { ShiponceError, translate } from "./errors.js";

export type OpenStream<Message> = (call: { headers: AuthHeaders; signal: AbortSignal }) => AsyncIterable<Message>;

/** Yields a stream's messages, and closes it when its reader stops or when it has been silent for too long. */
export async function* readStream<Message>(
  open: OpenStream<Message>,
  headers: AuthHeaders,
  silenceSeconds: number,
  signal: AbortSignal | undefined,
): AsyncGenerator<Message, void> {
  signal?.throwIfAborted();
  const call = new AbortController();
  const close = () => call.abort();
  const startTimer = () => {
    const message = `The stream sent nothing for ${silenceSeconds} s. If a proxy buffers responses, turn that off.`;
    // A longer delay than this one, which is 24 days, would make the timer fire at once.
    const delay = Math.min(silenceSeconds * 1000, 2 ** 31 - 1);
    return setTimeout(() => call.abort(new ShiponceError("unavailable", message)), delay);
  };

  signal?.addEventListener("abort", close);
  let timer = startTimer();
  try {
    for await (const message of open({ headers, signal: call.signal })) {
      // The time that the reader spends on a message is not silence.
      clearTimeout(timer);
      yield message;
      timer = startTimer();
    }
  } catch (thrown) {
    throw call.signal.reason instanceof ShiponceError ? call.signal.reason : translate(thrown);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", close);
    close();
  }
}
