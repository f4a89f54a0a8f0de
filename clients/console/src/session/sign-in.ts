// Signs the user in, from a link or with a pasted token, and out again. All tabs share one sign-in.

import { Client, ShiponceError } from "shiponce-client";
import { asError, hasCode } from "../errors.js";
import { Store } from "../store.js";
import { ask } from "../widgets/dialog.js";
import { type Caller, callerFrom, describeCaller, losesNothing } from "./permissions.js";
import { createSession, type Session } from "./session.js";

export type SignInState =
  | { kind: "loading" }
  | { kind: "unreachable"; error: Error }
  | { kind: "signed-out"; message?: string }
  | { kind: "signed-in"; session: Session };

const TOKEN_KEY = "shiponce.token";
const RETRY_MS = 2000;
const REFUSED = "That token is wrong or has expired. Check it, or get a new one.";
const ENDED = "Your sign-in has ended. Deployments keep running; sign in again to see them.";

export const signInState = new Store<SignInState>({ kind: "loading" });

const storedToken = () => localStorage.getItem(TOKEN_KEY);
let tokenInUse: string | null = null;
// Counts the attempts to start a session, so that a slow one cannot undo a later one.
let attempts = 0;

export function startSigningIn(): void {
  addEventListener("storage", () => storedToken() !== tokenInUse && void start(null));
  addEventListener("hashchange", () => {
    const link = takeSignInLink();
    if (link) void start(link);
  });
  void start(takeSignInLink());
}

export async function signInWith(token: string): Promise<void> {
  await identify(token);
  localStorage.setItem(TOKEN_KEY, token);
  await start(null);
}

export function signOut(message?: string): void {
  attempts++;
  if (storedToken() === tokenInUse) localStorage.removeItem(TOKEN_KEY);
  tokenInUse = null;
  signInState.set({ kind: "signed-out", message });
}

async function start(link: URLSearchParams | null): Promise<void> {
  const attempt = ++attempts;
  try {
    if (link) await followLink(link);
    const token = (tokenInUse = storedToken());
    if (!token) return signOut();
    const session = createSession(token, await identify(token), () => tokenInUse === token && signOut(ENDED));
    if (attempt === attempts) signInState.set({ kind: "signed-in", session });
  } catch (error) {
    if (attempt !== attempts) return;
    if (hasCode(error, "unauthenticated")) return signOut(tokenInUse ? ENDED : error.message);
    signInState.set({ kind: "unreachable", error: asError(error) });
    setTimeout(() => attempt === attempts && void start(link), RETRY_MS);
  }
}

/** Removes `#code=` or `#token=` from the URL, and returns it. Browsers never send a fragment, even in Referer. */
function takeSignInLink(): URLSearchParams | null {
  const link = new URLSearchParams(location.hash.slice(1));
  if (!link.has("code") && !link.has("token")) return null;
  history.replaceState(null, "", location.pathname + location.search);
  return link;
}

async function followLink(link: URLSearchParams): Promise<void> {
  const current = await identify(storedToken() ?? "").catch(ignoreRefusal);
  try {
    const token = link.get("token") ?? (await exchangeCode(link.get("code") ?? ""));
    const offered = await identify(token);
    // Another site could link here with its own project's token, so that the user would upload files to that project.
    if (!current || losesNothing(current, offered) || (await askToSwitch(current, offered))) {
      localStorage.setItem(TOKEN_KEY, token);
    }
  } catch (error) {
    // A link that is out of date does not matter to someone who is signed in.
    if (!current) throw error;
    ignoreRefusal(error);
  }
}

function askToSwitch(current: Caller, offered: Caller) {
  const text = `You are signed in as “${describeCaller(current)}”. This link would replace that, in every tab, with “${describeCaller(offered)}”.`;
  return ask({ title: "Switch sign-in?", text, action: "Switch" });
}

function ignoreRefusal(error: unknown): undefined {
  if (!hasCode(error, "unauthenticated")) throw error;
}

async function identify(token: string): Promise<Caller> {
  try {
    return callerFrom(await new Client({ baseUrl: location.origin, token, retrySeconds: 0 }).call("getCaller", {}));
  } catch (error) {
    throw hasCode(error, "unauthenticated") ? new ShiponceError("unauthenticated", REFUSED) : error;
  }
}

async function exchangeCode(code: string): Promise<string> {
  const response = await fetch("/api/sign-in", { method: "POST", body: JSON.stringify({ code }) });
  const { token, message } = (await response.json()) as { token: string; message: string };
  if (response.ok) return token;
  throw new ShiponceError(response.status === 401 ? "unauthenticated" : "unavailable", message);
}
