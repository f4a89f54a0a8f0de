// Calls the console's routes with the stored token.

import { Problem, proxyProblem } from "./follow.js";

const TOKEN_KEY = "shiponce.token";
const RETRY_MS = 30_000;

export const storedToken = () => localStorage.getItem(TOKEN_KEY);
export const storeToken = (token) => localStorage.setItem(TOKEN_KEY, token);
export const forgetToken = () => localStorage.removeItem(TOKEN_KEY);

export const appPath = (projectId) => `apps/${encodeURIComponent(projectId)}`;
// crypto.randomUUID is not available on pages that are served over plain HTTP.
export const newRequestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Sends one request, which is a POST if it has a `body`. It uses XMLHttpRequest, as fetch gives no upload progress. */
export function request(path, { body, token = storedToken(), onProgress, signal } = {}) {
  return new Promise((resolve, reject) => {
    const uploadAdvice = onProgress ? " A proxy in front of it may also limit the size or time of an upload." : "";
    const message = `The console did not answer. Check your connection, and that it is running.${uploadAdvice}`;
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
      else if (xhr.response?.reason) reject(new Problem(xhr.response));
      else reject(new Problem(xhr.status ? proxyProblem(xhr.status) : unreachable));
    };
    xhr.send(body instanceof Blob ? body : JSON.stringify(body));
  });
}

/** Retries during an outage. Every route is safe to repeat: it only reads, is idempotent or has a request id. */
export async function requestWithRetries(path, options) {
  const deadline = Date.now() + RETRY_MS;
  while (true) {
    try {
      return await request(path, options);
    } catch (problem) {
      if (problem.status !== 503 || Date.now() > deadline) throw signOutIfUnauthenticated(problem);
    }
    await pause(1000);
  }
}

/** Whether the server failed with an unexpected error. That is not retried, and the call may have taken effect. */
export const isInternalError = (problem) => problem.reason === "internal_error";

/** Signs the user out if the problem is a refused token. Returns the problem. */
export function signOutIfUnauthenticated(problem) {
  if (problem.status === 401) dispatchEvent(new Event("signed-out"));
  return problem;
}

/** Calls `refresh` every few seconds while the tab is visible, until `signal` aborts. */
export async function poll(refresh, signal) {
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) await refresh();
    await pause(2500);
  }
}
