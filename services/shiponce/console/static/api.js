// Calls the console's routes with the stored token.

import { Problem } from "./follow.js";

const TOKEN_KEY = "shiponce.token";
const RETRY_MS = 30_000;

export const storedToken = () => localStorage.getItem(TOKEN_KEY);
export const storeToken = (token) => localStorage.setItem(TOKEN_KEY, token);
export const forgetToken = () => localStorage.removeItem(TOKEN_KEY);

export const appPath = (projectId) => `apps/${encodeURIComponent(projectId)}`;
// crypto.randomUUID is missing from pages served in plain text.
export const newRequestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** One try. A `body` makes it a POST. XMLHttpRequest, unlike fetch, reports an upload's progress. */
export function request(path, { body, token = storedToken(), onProgress, signal } = {}) {
  return new Promise((resolve, reject) => {
    const message = "The console did not answer. Check your connection, and that it is running.";
    const unreachable = { status: 503, reason: "unavailable", message };
    const xhr = new XMLHttpRequest();
    xhr.open(body === undefined ? "GET" : "POST", `/api/${path}`);
    xhr.responseType = "json";
    xhr.timeout = onProgress ? 0 : 60_000;
    if (token) xhr.setRequestHeader("Authorization", `Bearer ${token}`);
    if (onProgress) xhr.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    signal?.addEventListener("abort", () => xhr.abort());
    xhr.onloadend = () => {
      if (signal?.aborted) reject(signal.reason);
      else if (xhr.status === 200) resolve(xhr.response);
      else reject(new Problem(xhr.response?.reason ? xhr.response : unreachable));
    };
    xhr.send(body instanceof Blob ? body : JSON.stringify(body));
  });
}

/** Tries again through an outage. Every route is safe to repeat: it reads, is idempotent or has a request id. */
export async function call(path, options) {
  for (const deadline = Date.now() + RETRY_MS; ; await pause(1000)) {
    try {
      return await request(path, options);
    } catch (problem) {
      if (problem.status !== 503 || Date.now() > deadline) throw signedOutBy(problem);
    }
  }
}

/** Whether the server failed with an unexpected error. That is not retried, and the call may have taken effect. */
export const isInternalError = (problem) => problem.reason === "internal_error";

/** A refused token ends the sign-in, whichever call met it. */
export function signedOutBy(problem) {
  if (problem.status === 401) dispatchEvent(new Event("signed-out"));
  return problem;
}

/** Calls `refresh` every few seconds while the tab is in view, until `signal` aborts. */
export async function poll(refresh, signal) {
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) await refresh();
    await pause(2500);
  }
}
