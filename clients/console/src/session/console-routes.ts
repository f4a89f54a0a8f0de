// Calls the console's routes that are not RPCs, with the client's retries and errors.

import { Client } from "shiponce-client";
import { Connection } from "shiponce-client/connection";
import type { Session } from "./session.js";

/** The route must be safe to repeat. */
export function post<T>(session: Session, path: string, body: BodyInit, signal?: AbortSignal): Promise<T> {
  const connection = new Connection(session.clientOptions);
  const attempt = async (headers: HeadersInit) => {
    const response = await connection.send(location.origin + path, { method: "POST", headers, body, signal });
    return (await response.json()) as T;
  };
  return connection.retry(attempt, { signal });
}

/** A client whose `upload` goes to `path`, and reports the fraction that has been sent. */
export function uploadingClient(session: Session, path: string, onProgress: (fraction: number) => void): Client {
  return new Client({
    ...session.clientOptions,
    fetch: (url, init) => (init.body instanceof Blob ? sendWithProgress(path, init, onProgress) : fetch(url, init)),
  });
}

/** This uses XMLHttpRequest, because fetch does not report the progress of an upload. */
function sendWithProgress(path: string, init: RequestInit, onProgress: (fraction: number) => void): Promise<Response> {
  return new Promise((resolve, reject) => {
    init.signal?.throwIfAborted();
    const xhr = new XMLHttpRequest();
    xhr.open("POST", path);
    new Headers(init.headers).forEach((value, name) => xhr.setRequestHeader(name, value));
    xhr.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    xhr.onloadend = () => {
      if (!xhr.status) return reject(new Error("The connection failed."));
      const headers = { "content-type": xhr.getResponseHeader("content-type") ?? "" };
      resolve(new Response(xhr.responseText || null, { status: xhr.status, headers }));
    };
    init.signal?.addEventListener("abort", () => xhr.abort());
    xhr.send(init.body as Blob);
  });
}
