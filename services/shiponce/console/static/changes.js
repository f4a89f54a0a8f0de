// Asks for a publish, rollback or cancel, and says what came of it. Losing to another caller is a notice, not an error.

import { appPath, call, isInternalError, newRequestId } from "./api.js";
import { element, fill } from "./dom.js";
import { button, confirmed, notice } from "./widgets.js";
import { shortId } from "./words.js";

// The tab keeps its last publish, so that a reload neither loses nor repeats it, and still says what came of it.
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

  const find = (id) => overview?.deployments.find((each) => each.id === id);
  const hasEnded = (id) => find(id)?.endTime;
  const forget = () => sessionStorage.removeItem(keyOf(projectId));

  function say(draw) {
    const next = draw();
    // A new notice may read the same as the old one, and yet have buttons for other files.
    if (draw !== current || next?.textContent !== drawn) fill(node, next);
    [current, drawn] = [draw, next?.textContent];
  }

  function dismiss(label = "Dismiss") {
    const onclick = () => {
      forget();
      say(() => null);
    };
    return button(label, onclick, { kind: "plain" });
  }

  const tell = (title, text) => say(() => notice("info", title, text, dismiss()));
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
      if (problem.status !== 503 && !isInternalError(problem)) return fail("Nothing was published", problem);
      // The outcome is unknown, so the button sends the same request id and cannot publish twice.
      return fail(
        isInternalError(problem) ? "The publish may not have started" : "The publish got no answer",
        problem,
        button("Try again", () => publish(asked)),
      );
    }
    onAnswer();
    const same = "The same files are already on their way. You are following that build.";
    if (!result.sameInputs) offerNext(asked, result.deploymentId);
    else track(asked, result.deploymentId, result.started ? waiting : (id) => joined(id, same));
  }

  function waiting(id) {
    if (overview?.app?.waitingDeploymentId !== id) return null;
    return notice("info", "Your files are next", "They will be published when the running deployment ends.");
  }

  const joined = (id, text) => (hasEnded(id) ? null : notice("info", "Already publishing", text, dismiss()));

  function offer(asked, title, text, label = "Publish mine next") {
    const onclick = () => publish({ ...asked, requestId: newRequestId(), onConflict: "queue" });
    return notice("info", title, text, button(label, onclick, { kind: "primary" }), dismiss("Discard"));
  }

  /** Draws `meanwhile(id)` unless other files take the place of these, whose success would then look like theirs. */
  function track(asked, carriedBy, meanwhile) {
    keep(projectId, { asked, carriedBy });
    say(() => {
      let id = carriedBy;
      while (find(id)?.replacedBy) id = find(id).replacedBy;
      if (id === carriedBy || JSON.stringify(find(id)?.source) === JSON.stringify(asked.source)) return meanwhile(id);
      return offer(asked, "A newer publish replaced yours", "It does not have your changes.");
    });
  }

  function offerNext(asked, lostTo) {
    keep(projectId, { asked, lostTo });
    say(() =>
      hasEnded(lostTo)
        ? offer(asked, "Your files are not published yet", "The other deployment has ended.", "Publish mine now")
        : offer(asked, "Already publishing", "You are following that build. It does not have your changes."),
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
      else if (result.sameInputs) say(() => joined(result.deploymentId, "The same rollback is already on its way."));
      else tell("Another deployment came first", "Nothing was rolled back. Try again once it has ended.");
    } catch (problem) {
      if (isInternalError(problem)) fail("The rollback may not have started", problem);
      else fail(problem.status === 503 ? "The rollback got no answer" : "Nothing was rolled back", problem);
    }
  }

  async function cancel({ id }) {
    try {
      await call(`deployments/${encodeURIComponent(id)}/cancel`, { body: {} });
    } catch (problem) {
      if (problem.reason !== "failed_precondition") return fail("The cancel did not go through", problem);
      tell("Too late to cancel", problem.message);
    }
  }

  const pending = JSON.parse(sessionStorage.getItem(keyOf(projectId)));
  if (pending?.lostTo) offerNext(pending.asked, pending.lostTo);
  else if (pending?.carriedBy) track(pending.asked, pending.carriedBy, waiting);
  else if (pending) publish(pending.asked);

  function update(now) {
    overview = now;
    say(current);
  }

  return { node, publish, rollback, cancel, update };
}
