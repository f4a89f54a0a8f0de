// Sends one HTTP request, and tells the console's answers from those of a proxy in front of it.

import { type ErrorCode, ShiponceError } from "./errors.js";

export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

/** The reason of an outage in which the console gave no answer: the connection failed, or a proxy answered for it. */
export const NO_ANSWER = "NO_ANSWER";
export const PROXY_REFUSED = "PROXY_REFUSED";
export const SIZE_LIMIT_ADVICE = "Raise the proxy's limit on request bodies, such as nginx's client_max_body_size.";

const CHECK_BASE_URL = "Check that baseUrl is the console's address, and that the proxy passes this path on to it.";
const CONSOLE_CONTENT_TYPE = /^application\/(json|proto|connect\+proto)\b/;

// The reasons in the errors of the console's /api routes.
const CODES_BY_REASON = new Map<unknown, ErrorCode>([
  ["bad_source", "invalid_argument"],
  ["invalid_argument", "invalid_argument"],
  ["limit_exceeded", "resource_exhausted"],
  ["permission_denied", "permission_denied"],
  ["unauthenticated", "unauthenticated"],
  ["unavailable", "unavailable"],
  ["internal", "internal"],
  ["internal_error", "internal"],
]);

/**
 * Returns a success, or an error that Connect can read. For anything else it throws a `ShiponceError`.
 *
 * `hasAnswered` says whether the console has answered this client before.
 */
export async function send(fetch: Fetch, url: string, init: RequestInit, hasAnswered: boolean): Promise<Response> {
  let response: Response;
  try {
    response = await fetch(url, { ...init, ...redirectOptions(url, init) });
  } catch (cause) {
    throw noAnswer(cause);
  }
  if (response.status === 200 && CONSOLE_CONTENT_TYPE.test(response.headers.get("content-type") ?? "")) return response;

  const text = await response.text().catch(() => "");
  const { code, reason, message } = parseObject(text);
  if (typeof message === "string") {
    // Connect does not read the body of a stream's HTTP error, so the two that a stream can get are read here.
    if (code === "permission_denied") throw new ShiponceError(code, message);
    if (code === "unimplemented" || reason === "no_route") {
      const advice = "Check that baseUrl is the console's address, and upgrade the console and the Publish service.";
      throw new ShiponceError("unimplemented", `The server does not offer ${url}. ${advice}`);
    }
    if (typeof code === "string" && /^[a-z_]+$/.test(code)) {
      return new Response(text, { status: response.status, headers: { "content-type": "application/json" } });
    }
    const knownCode = CODES_BY_REASON.get(reason);
    if (knownCode) throw new ShiponceError(knownCode, message);
  }
  throw proxyError(response.status, url, hasAnswered);
}

/** A redirect is never followed, because that could send the token elsewhere. */
function redirectOptions(url: string, init: RequestInit): RequestInit {
  if (init.body instanceof Blob) {
    try {
      // With any other options, Node keeps a copy of the whole upload in memory.
      const options = { redirect: "error", window: null } as const;
      new Request(url, options);
      return options;
    } catch {
      // Cloudflare Workers refuse those options.
    }
  }
  return { redirect: "manual" };
}

export function noAnswer(cause: unknown): ShiponceError {
  // Node says only "fetch failed", and keeps the reason in the error's cause.
  const error = cause instanceof Error && cause.cause instanceof Error ? cause.cause : cause;
  const message = error instanceof Error ? error.message : String(error);
  return new ShiponceError("unavailable", message, { reason: NO_ANSWER, cause });
}

function proxyError(status: number, url: string, hasAnswered: boolean): ShiponceError {
  // Traefik answers 404 while it starts, and while a service has no route.
  const isRouteMissingForNow = status === 404 && hasAnswered;
  // These two say that the proxy is busy, so an upload that gets them has not met a limit of size or time.
  if ([429, 503].includes(status)) return new ShiponceError("unavailable", `HTTP ${status}`);
  if (isRouteMissingForNow || [408, 499].includes(status) || status >= 500) {
    return new ShiponceError("unavailable", `HTTP ${status}`, { reason: NO_ANSWER });
  }
  const refusal = (code: ErrorCode, what: string) =>
    new ShiponceError(code, `A proxy or another server answered ${url} with ${what}`, { reason: PROXY_REFUSED });
  if (status === 413) return refusal("resource_exhausted", `HTTP 413: the request is too large. ${SIZE_LIMIT_ADVICE}`);
  if ([401, 403, 407].includes(status)) {
    return refusal("permission_denied", `HTTP ${status}. Its own sign-in or access rules must let this path through.`);
  }
  // A browser hides the status of a redirect, and reports 0.
  if (status === 0 || (status >= 300 && status < 400)) {
    return refusal("failed_precondition", "a redirect. Set baseUrl to the final address, which may start with https.");
  }
  return refusal("failed_precondition", `HTTP ${status}, which is not the console's answer. ${CHECK_BASE_URL}`);
}

function parseObject(text: string): Record<string, unknown> {
  try {
    return { ...(JSON.parse(text) as object) };
  } catch {
    return {};
  }
}
