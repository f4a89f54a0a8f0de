// Signing in, by a link or by pasting a token.

import { request, storedToken, storeToken } from "./api.js";
import { element, fill } from "./dom.js";
import { Problem } from "./follow.js";
import { confirmed, notice } from "./widgets.js";

const REFUSED = "That token is wrong or has expired. Check it, or get a new one.";

/** Takes `#code=` or `#token=` out of the address. A fragment reaches no server and no Referer. */
export function takeLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  if (!link.has("code") && !link.has("token")) return null;
  history.replaceState(null, "", location.pathname + location.search);
  return link;
}

export async function signInByLink(link) {
  const token = link.get("token") ?? (await request("sign-in", { body: { code: link.get("code") } })).token;
  const offered = await sessionOf(token);
  const current = storedToken() && (await sessionOf(storedToken()).catch(() => null));
  // Any site can link here with a token of its own, in the hope of being sent somebody's files.
  if (current && offered.projectId && current.projectId !== offered.projectId) {
    const text = `This link signs you in to the project ${offered.projectId} alone, and ends your present sign-in.`;
    if (!(await confirmed("Switch sign-in?", text, "Switch"))) return;
  }
  storeToken(token);
}

async function sessionOf(token) {
  const refusal = new Problem({ status: 401, message: REFUSED });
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
      await sessionOf(token);
      storeToken(token);
      onSignedIn();
    } catch (problem) {
      fill(problems, notice("bad", problem.message));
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
