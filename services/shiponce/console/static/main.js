// The entry point. It signs the user in, and shows the page for the current URL.

import { forgetToken, isInternalError, pause, request, storedToken } from "./api.js";
import { appPage } from "./app-page.js";
import { element, setChildren } from "./dom.js";
import { listPage } from "./list-page.js";
import { signInByLink, signInPage, takeSignInLink } from "./sign-in.js";
import { button, emptyState } from "./widgets.js";

const SIGNED_OUT_MESSAGE = "Your sign-in has ended. Deployments keep running; sign in again to see them.";

const main = document.querySelector("main");
const account = document.querySelector("#account");
let page = new AbortController();
let sessionToken = null;

/** Aborts the previous page's requests and timers, and returns the abort signal for the next page. */
function beginNewPage() {
  page.abort();
  page = new AbortController();
  return page.signal;
}

function showSignIn(message) {
  beginNewPage();
  sessionToken = null;
  setChildren(account);
  setChildren(main, signInPage(message, start));
}

function signOut(message) {
  if (storedToken() === sessionToken) forgetToken();
  sessionStorage.clear();
  showSignIn(message);
}

function showPage(session, signal) {
  const reach = session.projectId ?? session.tenant ?? "All projects";
  const scope = session.scope === "service" ? reach : `${reach} · can ${session.scope}`;
  setChildren(
    account,
    element("span.muted.scope", scope),
    button("Sign out", () => signOut(), { kind: "plain" }),
  );
  const [, projectId] = location.pathname.match(/^\/apps\/([^/]+)$/) ?? [];
  setChildren(main, projectId ? appPage(decoded(projectId), session, signal) : listPage(session, signal));
}

/** A name that cannot be decoded is passed on unchanged, so that the service refuses it and says why. */
function decoded(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

async function start(link = takeSignInLink()) {
  const signal = beginNewPage();
  try {
    if (link) {
      await signInByLink(link).catch((problem) => {
        // A link that is out of date does not matter to someone who is signed in.
        if (problem.status !== 401 || !storedToken()) throw problem;
      });
    }
    sessionToken = storedToken();
    if (!sessionToken) return showSignIn();
    const session = await request("session");
    if (!signal.aborted) showPage(session, signal);
  } catch (problem) {
    if (signal.aborted) return;
    if (problem.status === 401) return signOut(sessionToken ? SIGNED_OUT_MESSAGE : problem.message);
    const advice = element("p", "This page tries again by itself.");
    const title = isInternalError(problem) ? "shiponce had an internal error" : "shiponce cannot be reached";
    setChildren(main, element("div.card", emptyState("alert", title, element("p", problem.message), advice)));
    await pause(2000);
    if (!signal.aborted) start(link);
  }
}

addEventListener("signed-out", () => sessionToken && signOut(SIGNED_OUT_MESSAGE));
// Another tab signed in or out.
addEventListener("storage", () => storedToken() !== sessionToken && start());
addEventListener("hashchange", () => /[#&](code|token)=/.test(location.hash) && start());
// Without this, the browser would leave the page to open a file that is dropped on it.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
start();
