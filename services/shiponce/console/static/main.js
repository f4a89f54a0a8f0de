// Signs in, and shows the page that the address names.

import { forgetToken, isInternalError, pause, request, storedToken } from "./api.js";
import { appPage } from "./app-page.js";
import { element, fill } from "./dom.js";
import { listPage } from "./list-page.js";
import { signInByLink, signInPage, takeLink } from "./sign-in.js";
import { button, emptyState } from "./widgets.js";

const ENDED = "Your sign-in has ended. Deployments go on without you; sign in again to see them.";

const [main, account] = ["main", "#account"].map((selector) => document.querySelector(selector));
let page = new AbortController();
let sessionToken = null;

/** Ends whatever the page before was doing. */
function turnPage() {
  page.abort();
  page = new AbortController();
  return page.signal;
}

function showSignIn(message) {
  turnPage();
  sessionToken = null;
  fill(account);
  fill(main, signInPage(message, start));
}

function signOut(message) {
  if (storedToken() === sessionToken) forgetToken();
  sessionStorage.clear();
  showSignIn(message);
}

function show(session, signal) {
  const scope = session.projectId ? `${session.projectId} · can ${session.scope}` : "All projects";
  fill(
    account,
    element("span.muted.scope", scope),
    button("Sign out", () => signOut(), { kind: "plain" }),
  );
  const [, projectId] = location.pathname.match(/^\/apps\/([^/]+)$/) ?? [];
  fill(main, projectId ? appPage(decoded(projectId), session, signal) : listPage(session, signal));
}

/** A malformed name is left for the service to refuse, with its reason. */
function decoded(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

async function start(link = takeLink()) {
  const signal = turnPage();
  try {
    if (link) {
      await signInByLink(link).catch((problem) => {
        // A link that is out of date does not matter to someone who is signed in.
        if (problem.status !== 401 || !storedToken()) throw problem;
      });
    }
    if (!(sessionToken = storedToken())) return showSignIn();
    const session = await request("session");
    if (!signal.aborted) show(session, signal);
  } catch (problem) {
    if (signal.aborted) return;
    if (problem.status === 401) return signOut(sessionToken ? ENDED : problem.message);
    const advice = element("p", "This page tries again by itself.");
    const title = isInternalError(problem) ? "shiponce had an internal error" : "shiponce cannot be reached";
    fill(main, element("div.card", emptyState("alert", title, element("p", problem.message), advice)));
    await pause(2000);
    if (!signal.aborted) start(link);
  }
}

addEventListener("signed-out", () => sessionToken && signOut(ENDED));
// Another tab signed in or out.
addEventListener("storage", () => storedToken() !== sessionToken && start());
addEventListener("hashchange", () => /[#&](code|token)=/.test(location.hash) && start());
// A file dropped where nothing takes it would replace the page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
start();
