// Keeps the caller's token, and gets a new one when the service refuses it.

import { ShiponceError } from "./errors.js";

/** A token, or a function that gets one. The function is called at first, and again when its token is refused. */
export type Token = string | (() => string | Promise<string>);

/** Shares one token among all of a client's calls. */
export class Tokens {
  readonly #source: Token;
  #current: Promise<string> | undefined;

  constructor(source: Token) {
    this.#source = source;
  }

  /** The same promise is returned until it is discarded, so that calls which fail together ask for one new token. */
  get(): Promise<string> {
    if (!this.#current) {
      const token = (this.#current = this.#load());
      token.catch(() => this.discard(token));
    }
    return this.#current;
  }

  /** Forgets a token that was refused. Returns whether another can be had. */
  discard(token: Promise<string>): boolean {
    if (this.#current === token) this.#current = undefined;
    return typeof this.#source === "function";
  }

  async #load(): Promise<string> {
    const token: unknown = typeof this.#source === "function" ? await this.#source() : this.#source;
    // A token that was read from a file often ends in a line break.
    if (typeof token === "string" && /^[ -~]{1,4096}$/.test(token.trim())) return token.trim();
    throw new ShiponceError(
      "unauthenticated",
      "The token must be a string of 1 to 4,096 printable ASCII characters. Check the `token` option.",
    );
  }
}
