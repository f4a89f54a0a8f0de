// Signs the user in, from a link or with a pasted token.

import { request, storedToken, storeToken } from "./api.js";
import { element, setChildren } from "./dom.js";
import { Problem } from "./follow.js";
import { askToConfirm, notice } from "./widgets.js";

const REFUSED_MESSAGE = "That token is wrong or has expired. Check it, or get a new one.";

/** Removes `#code=` or `#token=` from the URL, and returns it. Browsers never send a fragment, even in Referer. */
export function takeSignInLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  if (!link.has("code") && !link.has("token")) return null;
  history.replaceState(null, "", location.pathname + location.search);
  return link;
}

export async function signInByLink(link) {
  const token = link.get("token") ?? (await request("sign-in", { body: { code: link.get("code") } })).token;
  const offered = await fetchSession(token);
  const current = storedToken() && (await fetchSession(storedToken()).catch(() => null));
  // Another site could link here with its own project's token, so that the user would upload files to that project.
  if (current && offered.projectId && current.projectId !== offered.projectId) {
    const text = `This link signs you in to the project ${offered.projectId} only, and ends your current sign-in.`;
    if (!(await askToConfirm("Switch sign-in?", text, "Switch"))) return;
  }
  storeToken(token);
}

async function fetchSession(token) {
  const refusal = new Problem({ status: 401, message: REFUSED_MESSAGE });
  if (!/^[ -~]{1,4096}$/.test(token)) throw refusal;
  return request("session", { token }).catch((problem) => Promise.reject(problem.status === 401 ? refusal : problem));
}

export function signInPage(message, onSignedIn) {
  document.title = "Sign in · shiponce";
  const problems = element("div", message && notice("warn", message));
  const field = element("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  queueMicrotask(() => field.focus());

  async function onsubmit(event) {
    event.preventDefault();
    const token = field.value.trim().replace(/^Bearer\s+/i, "");
    try {
      await fetchSession(token);
      storeToken(token);
      onSignedIn();
    } catch (problem) {
      setChildren(problems, notice("bad", problem.message));
      field.select();
    }
  }

  return element(
    "form.card.sign-in",
    { onsubmit },
    element("img", { src: "/static/logo.svg", alt: "", width: 40, height: 40 }),
    element("h1", "Sign in to shiponce"),
    element("p.muted", "Open the link that ", element("code", "shiponce dev"), " printed, or paste a token."),
    problems,
    element("div.field", element("label", { for: "token" }, "Service token or project token"), field),
    element("button.button.primary", "Sign in"),
  );
}
