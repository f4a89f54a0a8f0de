// Uploads an archive.
//
// It goes to the console's /api/sources/archive as one plain body. UploadSource is a client stream, and most browsers
// cannot stream a request.

import { type AuthHeaders, CALL_MS, type Connection } from "./connection.js";
import { ShiponceError } from "./errors.js";
import { NO_ANSWER, noAnswer, PROXY_REFUSED, SIZE_LIMIT_ADVICE } from "./http.js";
import type { CallOptions } from "./retrying.js";

/** A .tar.gz or .zip. A `File`, and the `Blob` from Node's `fs.openAsBlob`, are read from disk as they are sent. */
export type Archive = Blob | ArrayBuffer | Uint8Array;

export interface UploadedSource {
  archiveDigest: string;
}

// One cut may be chance. A second one, while the console answers small requests, is the work of a proxy.
const MAX_CUTS = 2;

export function isArchive(value: unknown): value is Archive {
  return value instanceof Blob || value instanceof ArrayBuffer || ArrayBuffer.isView(value);
}

export async function upload(connection: Connection, archive: Archive, options: CallOptions): Promise<UploadedSource> {
  if (!isArchive(archive)) {
    const message = "Give the archive as a Blob, File or bytes. In Node, `await fs.openAsBlob(path)` makes a Blob.";
    throw new ShiponceError("invalid_argument", message, { field: "source" });
  }
  const body = archive instanceof Blob ? archive : new Blob([archive as BlobPart]);
  const size = `${body.size.toLocaleString("en")} bytes`;
  let cuts = 0;

  return connection.retry(async (headers) => {
    // This finds a wrong token, an outage or too large an archive before any of it is sent.
    const { maxSourceBytes } = await getSession(connection, headers, options.signal);
    if (body.size > maxSourceBytes) {
      const message = `The archive has ${size}, and the limit is ${maxSourceBytes.toLocaleString("en")}.`;
      throw new ShiponceError("resource_exhausted", `${message} Leave out generated files.`);
    }
    try {
      const request = { method: "POST", headers, body, signal: options.signal };
      return await fetchJson<UploadedSource>(connection, "/api/sources/archive", request);
    } catch (error) {
      // A browser hides a proxy's 413 from a page of another origin, so there it looks like a cut too.
      if (!(error instanceof ShiponceError && error.reason === NO_ANSWER && ++cuts >= MAX_CUTS)) throw error;
      const message =
        `The upload of ${size} was cut off twice (${error.message}), although the console answers. A proxy probably ` +
        `limits its size or its time. ${SIZE_LIMIT_ADVICE} Or raise its read timeout, such as Traefik's readTimeout.`;
      throw new ShiponceError("resource_exhausted", message, { reason: PROXY_REFUSED, cause: error });
    }
  }, options);
}

async function getSession(connection: Connection, headers: AuthHeaders, signal: AbortSignal | undefined) {
  const call = new AbortController();
  const close = () => call.abort();
  const timer = setTimeout(close, CALL_MS);
  signal?.addEventListener("abort", close);
  try {
    return await fetchJson<{ maxSourceBytes: number }>(connection, "/api/session", { headers, signal: call.signal });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", close);
  }
}

async function fetchJson<T>(connection: Connection, path: string, request: RequestInit): Promise<T> {
  const response = await connection.send(connection.baseUrl + path, request);
  try {
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return (await response.json()) as T;
  } catch (cause) {
    throw noAnswer(cause);
  }
}
