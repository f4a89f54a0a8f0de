/** Lets a loop sleep until it is time, or until something rings. A ring while it is awake ends its next sleep. */
export class Alarm {
  #hasRung = false;
  #wake: (() => void) | undefined;

  ring(): void {
    this.#hasRung = true;
    this.#wake?.();
  }

  /** Also returns when the signal aborts, or the tab is shown or hidden. */
  async sleep(ms: number, signal: AbortSignal): Promise<void> {
    if (!this.#hasRung && !signal.aborted) {
      const awake = new AbortController();
      let timer: ReturnType<typeof setTimeout> | undefined;
      await new Promise<void>((resolve) => {
        const wake = (this.#wake = () => resolve());
        if (Number.isFinite(ms)) timer = setTimeout(wake, ms);
        signal.addEventListener("abort", wake, { signal: awake.signal });
        document.addEventListener("visibilitychange", wake, { signal: awake.signal });
      });
      clearTimeout(timer);
      awake.abort();
    }
    this.#hasRung = false;
  }
}
