// Asks for a publish, rollback or cancel, and says what came of it. Losing to another caller is a notice, not an error.

import { appPath, call, newRequestId } from "./api.js";
import { element, fill } from "./dom.js";
import { button, confirmed, notice } from "./widgets.js";
import { shortId } from "./words.js";

// A publish is kept in the tab until it has a deployment, so that a reload neither loses nor repeats it.
const keyOf = (projectId) => `shiponce.publish.${projectId}`;
const keep = (projectId, pending) => sessionStorage.setItem(keyOf(projectId), JSON.stringify(pending));

export function publishOnArrival(projectId, source) {
  keep(projectId, { asked: { source, requestId: newRequestId() } });
}

/** `onAnswer` is called whenever the page should go back to following what runs. */
export function changes(projectId, onAnswer) {
  const node = element("div.notices", { "aria-live": "polite" });
  let overview = null;
  // Draws the present notice, which may depend on how a deployment stands.
  let current = () => null;
  let drawn = "";

  const hasEnded = (id) => overview?.deployments.some((each) => each.id === id && each.endTime);
  const forget = () => sessionStorage.removeItem(keyOf(projectId));

  function say(draw) {
    current = draw;
    const next = draw();
    if (next?.textContent !== drawn) fill(node, next);
    drawn = next?.textContent;
  }

  function dismiss(label = "Dismiss") {
    const onclick = () => {
      forget();
      say(() => null);
    };
    return button(label, onclick, { kind: "plain" });
  }

  const fail = (title, problem, ...actions) => say(() => notice("bad", title, problem.message, ...actions, dismiss()));

  async function publish(asked) {
    asked = { requestId: newRequestId(), ...asked };
    keep(projectId, { asked });
    // On a phone the button is a screen below the answer.
    scrollTo({ top: 0 });
    let result;
    try {
      result = await call(`${appPath(projectId)}/publish`, { body: asked });
    } catch (problem) {
      forget();
      if (problem.reason === "slug_taken" || (asked.slug && problem.status === 400)) return askForSlug(asked, problem);
      if (problem.status !== 503) return fail("Nothing was published", problem);
      return fail(
        "The publish got no answer",
        problem,
        button("Try again", () => publish(asked)),
      );
    }
    forget();
    onAnswer();
    if (result.started)
      say(
        () =>
          isWaiting(result.deploymentId) &&
          notice("info", "Your files are next", "They will be published when the running deployment ends."),
      );
    else if (result.sameInputs)
      joined(result.deploymentId, "The same files are already on their way. You are following that build.");
    else offerNext(asked, result.deploymentId);
  }

  const isWaiting = (id) => overview?.app?.waitingDeploymentId === id || null;

  function joined(id, text) {
    say(() => (hasEnded(id) ? null : notice("info", "Already publishing", text, dismiss())));
  }

  function offerNext(asked, lostTo) {
    keep(projectId, { asked, lostTo });
    const next = (label) =>
      button(label, () => publish({ ...asked, requestId: newRequestId(), onConflict: "queue" }), { kind: "primary" });
    say(() =>
      hasEnded(lostTo)
        ? notice(
            "info",
            "Your files are not published yet",
            "The other deployment has ended.",
            next("Publish mine now"),
            dismiss("Discard"),
          )
        : notice(
            "info",
            "Already publishing",
            "You are following that build. It does not have your changes.",
            next("Publish mine next"),
            dismiss("Discard"),
          ),
    );
  }

  function askForSlug(asked, problem) {
    const field = element("input", {
      required: true,
      "aria-label": "Link name",
      placeholder: "another-name",
      autocapitalize: "none",
    });
    const onsubmit = (event) => {
      event.preventDefault();
      publish({ ...asked, requestId: newRequestId(), slug: field.value.trim().toLowerCase() });
    };
    const form = element("form.actions", { onsubmit }, field, element("button.button.primary", "Use this name"));
    const prompt = notice("warn", "Choose another link name", problem.message, form);
    drawn = "";
    say(() => prompt);
    field.focus();
  }

  async function rollback({ id }) {
    const text = `Visitors will get release ${shortId(id)} again, with the variables that it had. Nothing is built.`;
    if (!(await confirmed("Roll back?", text, "Roll back"))) return;
    scrollTo({ top: 0 });
    try {
      const body = { deploymentId: id, requestId: newRequestId() };
      const result = await call(`${appPath(projectId)}/rollback`, { body });
      onAnswer();
      if (result.started) say(() => null);
      else if (result.sameInputs) joined(result.deploymentId, "The same rollback is already on its way.");
      else
        say(() =>
          notice(
            "info",
            "Another deployment came first",
            "Nothing was rolled back. Try again once it has ended.",
            dismiss(),
          ),
        );
    } catch (problem) {
      fail(problem.status === 503 ? "The rollback got no answer" : "Nothing was rolled back", problem);
    }
  }

  async function cancel({ id }) {
    try {
      await call(`deployments/${encodeURIComponent(id)}/cancel`, { body: {} });
    } catch (problem) {
      if (problem.reason !== "failed_precondition") return fail("The cancel did not go through", problem);
      say(() => notice("info", "Too late to cancel", problem.message, dismiss()));
    }
  }

  const pending = JSON.parse(sessionStorage.getItem(keyOf(projectId)));
  if (pending?.lostTo) offerNext(pending.asked, pending.lostTo);
  else if (pending) publish(pending.asked);

  function update(now) {
    overview = now;
    say(current);
  }

  return { node, publish, rollback, cancel, update };
}
