// Calls the console with the caller's token, and retries while it is unavailable.

import { type Client as ConnectClient, createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { ShiponceError, translate } from "./errors.js";
import { PublishService } from "./gen/shiponce/v1/publish_pb.js";
import { type Fetch, send } from "./http.js";
import { type CallOptions, Retries, unlessAborted } from "./retrying.js";
import { type Token, Tokens } from "./tokens.js";

export interface ClientOptions {
  /** The console's address, such as "https://console.example.com". */
  baseUrl: string;
  token: Token;
  /** How long a call is retried during an outage. The default is 30. */
  retrySeconds?: number;
  /** How long a watch tries to reconnect. The default is 600. */
  reconnectSeconds?: number;
  /** How long a watch may get nothing, not even a keep-alive, before it reconnects. The default is 60. */
  silenceSeconds?: number;
  /** Used instead of the global `fetch`, for example to present a client certificate. */
  fetch?: Fetch;
}

export type Stub = ConnectClient<typeof PublishService>;
export type AuthHeaders = Record<"authorization", string>;

// The deadline of one try of a call. Uploads and watches have none.
export const CALL_MS = 30_000;

/** What all of a client's calls share. */
export class Connection {
  readonly baseUrl: string;
  readonly stub: Stub;
  readonly tokens: Tokens;
  readonly retrySeconds: number;
  readonly reconnectSeconds: number;
  readonly silenceSeconds: number;
  readonly send: Fetch;

  constructor(options: ClientOptions) {
    this.baseUrl = cleanBaseUrl(options.baseUrl);
    this.tokens = new Tokens(options.token);
    this.retrySeconds = seconds("retrySeconds", options.retrySeconds ?? 30);
    this.reconnectSeconds = seconds("reconnectSeconds", options.reconnectSeconds ?? 600);
    this.silenceSeconds = seconds("silenceSeconds", options.silenceSeconds ?? 60);
    let hasAnswered = false;
    this.send = async (url, init) => {
      const response = await send(options.fetch ?? fetch, url, init, hasAnswered);
      hasAnswered = true;
      return response;
    };
    // In the binary format, a field that an older console does not know still reaches the Publish service.
    const transport = createConnectTransport({
      baseUrl: this.baseUrl,
      useBinaryFormat: true,
      fetch: this.send as typeof fetch,
    });
    this.stub = createClient(PublishService, transport);
  }

  /** Repeats `attempt` through an outage and after a token has expired, so it must be safe to repeat. */
  async retry<T>(
    attempt: (headers: AuthHeaders) => Promise<T>,
    options: CallOptions,
    giveUpSeconds = this.retrySeconds,
  ): Promise<T> {
    const retries = new Retries(this.baseUrl, this.tokens, giveUpSeconds, options);
    for (;;) {
      options.signal?.throwIfAborted();
      const token = this.tokens.get();
      const headers = { authorization: `Bearer ${await unlessAborted(token, options.signal)}` };
      try {
        const answer = await attempt(headers);
        retries.reset();
        return answer;
      } catch (error) {
        await retries.pauseOrThrow(error, token);
      }
    }
  }

  /** Calls an RPC that has one request and one response, with retries. */
  unary<Request, Response>(
    method: (request: Request, options: Parameters<Stub["getApp"]>[1]) => Promise<Response>,
    request: Request,
    options: CallOptions,
    giveUpSeconds?: number,
  ): Promise<Response> {
    const attempt = (headers: AuthHeaders) =>
      method(request, { headers, signal: options.signal, timeoutMs: CALL_MS }).catch((thrown: unknown) => {
        throw translate(thrown);
      });
    return this.retry(attempt, options, giveUpSeconds);
  }
}

function cleanBaseUrl(baseUrl: unknown): string {
  const cleaned = typeof baseUrl === "string" ? baseUrl.trim().replace(/\/+$/, "") : "";
  if (/^https?:\/\/[^\s?#@]+$/i.test(cleaned)) return cleaned;
  const message = "baseUrl must be the console's address, such as http://127.0.0.1:7410, with no `?` or `#` part.";
  throw new ShiponceError("invalid_argument", message, { field: "baseUrl" });
}

function seconds(field: string, value: number): number {
  if (value >= 0) return value;
  throw new ShiponceError("invalid_argument", `${field} must be a number of seconds, such as 30.`, { field });
}
