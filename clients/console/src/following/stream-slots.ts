// Shares the browser's connections between tabs.
//
// A browser allows six HTTP/1.1 connections to a host, for all tabs together. Streams use at most four of them, which
// leaves two for other requests. Whoever gets no slot polls instead. follow.js uses the same slots.

const SLOTS = 4;

/** How long to wait between polls. */
export const pollMs = (): number => (document.hidden ? 5000 : 1000);

/**
 * Runs `stream` if a slot is free, and otherwise does nothing. The signal that it is given also aborts when the tab is
 * hidden, so that a tab in view can have the slot.
 */
export async function withStreamSlot(
  signal: AbortSignal,
  stream: (signal: AbortSignal) => Promise<void>,
): Promise<void> {
  // A page that is served over plain HTTP, other than from this machine, has no locks.
  if (!("locks" in navigator)) return;
  for (let slot = 0; slot < SLOTS && !document.hidden; slot++) {
    const wasFree = await navigator.locks.request(`shiponce-stream-${slot}`, { ifAvailable: true }, async (lock) => {
      if (lock) await untilHidden(signal, stream);
      return lock !== null;
    });
    if (wasFree) return;
  }
}

async function untilHidden(signal: AbortSignal, stream: (signal: AbortSignal) => Promise<void>): Promise<void> {
  const stop = new AbortController();
  document.addEventListener("visibilitychange", () => stop.abort(), { signal: stop.signal });
  try {
    await stream(AbortSignal.any([signal, stop.signal]));
  } catch (error) {
    if (!stop.signal.aborted) throw error;
  } finally {
    stop.abort();
  }
}
