// Sends a publish, rollback or cancel, and shows the result as a notice. Finding another caller's deployment already
// running is shown as information, not as an error.

import { appPath, requestWithRetries, isInternalError, newRequestId } from "./api.js";
import { element, setChildren } from "./dom.js";
import { button, askToConfirm, notice } from "./widgets.js";
import { shortId } from "./format.js";

// The tab saves its last publish, so that a reload neither loses nor repeats it, and shows its notice again.
// The saved value has the request's body as `asked`. Once the service has answered, it also has one of two ids:
// `carriedBy` is the deployment that has the user's files, and `lostTo` is one with other files that blocked them.
const storageKey = (projectId) => `shiponce.publish.${projectId}`;
const savePublish = (projectId, saved) => sessionStorage.setItem(storageKey(projectId), JSON.stringify(saved));

/** Saves a publish, which the app's page sends as soon as it loads. */
export function savePublishForAppPage(projectId, source) {
  savePublish(projectId, { asked: { source, requestId: newRequestId() } });
}

/** Two archives have the same files if they unpack to the same thing, whichever programs packed them. */
function haveSameFiles(one, other) {
  if (!one || !other) return false;
  const sameTree = Boolean(one.treeDigest) && one.treeDigest === other.treeDigest;
  return sameTree || JSON.stringify(one.source) === JSON.stringify(other.source);
}

/** `onAnswer` is called when the service accepts a request, so that the page can show the running deployment. */
export function appActions(projectId, onAnswer) {
  const node = element("div.notices", { "aria-live": "polite" });
  let overview = null;
  // This is called again on each update, because a notice may depend on the state of a deployment.
  let buildCurrentNotice = () => null;
  let currentText = "";

  const findDeployment = (id) => overview?.deployments.find((each) => each.id === id);
  const hasEnded = (id) => findDeployment(id)?.endTime;
  const clearSavedPublish = () => sessionStorage.removeItem(storageKey(projectId));

  function showNotice(buildNotice) {
    const next = buildNotice();
    // A new notice is always drawn, even if its text is unchanged, because its buttons may publish different files.
    if (buildNotice !== buildCurrentNotice || next?.textContent !== currentText) setChildren(node, next);
    buildCurrentNotice = buildNotice;
    currentText = next?.textContent;
  }

  function dismissButton(label = "Dismiss") {
    const onclick = () => {
      clearSavedPublish();
      showNotice(() => null);
    };
    return button(label, onclick, { kind: "plain" });
  }

  const showInfo = (title, text) => showNotice(() => notice("info", title, text, dismissButton()));
  const showError = (title, problem, ...actions) =>
    showNotice(() => notice("bad", title, problem.message, ...actions, dismissButton()));

  async function publish(asked) {
    asked = { requestId: newRequestId(), ...asked };
    savePublish(projectId, { asked });
    // The notice appears at the top of the page, which on a phone is out of view from the Publish button.
    scrollTo({ top: 0 });
    let result;
    try {
      result = await requestWithRetries(`${appPath(projectId)}/publish`, { body: asked });
    } catch (problem) {
      clearSavedPublish();
      if (problem.reason === "slug_taken" || (asked.slug && problem.status === 400)) return askForSlug(asked, problem);
      if (problem.status !== 503 && !isInternalError(problem)) return showError("Nothing was published", problem);
      // The outcome is unknown, so the button sends the same request id and cannot publish twice.
      return showError(
        isInternalError(problem) ? "The publish may not have started" : "The publish got no answer",
        problem,
        button("Try again", () => publish(asked)),
      );
    }
    onAnswer();
    const text = "The same files are already being published. You are following that build.";
    if (!result.sameInputs) showBlocked(asked, result.deploymentId);
    else
      showProgress(
        asked,
        result.deploymentId,
        result.started ? queuedNotice : (id) => alreadyPublishingNotice(id, text),
      );
  }

  function queuedNotice(id) {
    if (overview?.app?.waitingDeploymentId !== id) return null;
    return notice("info", "Your files are next", "They will be published when the running deployment ends.");
  }

  const alreadyPublishingNotice = (id, text) =>
    hasEnded(id) ? null : notice("info", "Already publishing", text, dismissButton());

  function publishNextNotice(asked, title, text, label = "Publish mine next") {
    const onclick = () => publish({ ...asked, requestId: newRequestId(), onConflict: "queue" });
    return notice("info", title, text, button(label, onclick, { kind: "primary" }), dismissButton("Discard"));
  }

  /**
   * Shows the notice `buildProgressNotice(id)` while the user's files are being published. If a deployment with other
   * files replaces theirs, it says so instead, so that the user does not take that one's success for their own.
   */
  function showProgress(asked, carriedBy, buildProgressNotice) {
    savePublish(projectId, { asked, carriedBy });
    showNotice(() => {
      let id = carriedBy;
      while (findDeployment(id)?.replacedBy) id = findDeployment(id).replacedBy;
      if (id === carriedBy || haveSameFiles(findDeployment(carriedBy), findDeployment(id)))
        return buildProgressNotice(id);
      return publishNextNotice(asked, "A newer publish replaced yours", "It does not have your changes.");
    });
  }

  function showBlocked(asked, lostTo) {
    savePublish(projectId, { asked, lostTo });
    showNotice(() =>
      hasEnded(lostTo)
        ? publishNextNotice(
            asked,
            "Your files are not published yet",
            "The other deployment has ended.",
            "Publish mine now",
          )
        : publishNextNotice(
            asked,
            "Already publishing",
            "You are following that build. It does not have your changes.",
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
    showNotice(() => prompt);
    field.focus();
  }

  async function rollback({ id }) {
    const text = `Visitors will get release ${shortId(id)} again, with the variables that it had. Nothing is built.`;
    if (!(await askToConfirm("Roll back?", text, "Roll back"))) return;
    await sendRollback({ deploymentId: id });
  }

  function oldVariablesNotice(deploymentId, names) {
    const text = `It has its own, older values of ${names.join(", ")}.`;
    const offer = button("Use today's variables", () => sendRollback({ deploymentId, currentVariables: true }));
    return notice("info", "This release has other variables", text, offer, dismissButton());
  }

  async function sendRollback(asked) {
    scrollTo({ top: 0 });
    try {
      const body = { ...asked, requestId: newRequestId() };
      const result = await requestWithRetries(`${appPath(projectId)}/rollback`, { body });
      onAnswer();
      if (result.changedVariables) showNotice(() => oldVariablesNotice(asked.deploymentId, result.changedVariables));
      else if (result.started) showNotice(() => null);
      else if (result.sameInputs)
        showNotice(() => alreadyPublishingNotice(result.deploymentId, "The same rollback is already running."));
      else showInfo("Another deployment came first", "Nothing was rolled back. Try again once it has ended.");
    } catch (problem) {
      if (isInternalError(problem)) showError("The rollback may not have started", problem);
      else showError(problem.status === 503 ? "The rollback got no answer" : "Nothing was rolled back", problem);
    }
  }

  async function cancel({ id }) {
    try {
      await requestWithRetries(`deployments/${encodeURIComponent(id)}/cancel`, { body: {} });
    } catch (problem) {
      if (problem.reason !== "failed_precondition") return showError("The cancel failed", problem);
      showInfo("Too late to cancel", problem.message);
    }
  }

  // Continue with the publish that was saved before this page loaded.
  const saved = JSON.parse(sessionStorage.getItem(storageKey(projectId)));
  if (saved?.lostTo) showBlocked(saved.asked, saved.lostTo);
  else if (saved?.carriedBy) showProgress(saved.asked, saved.carriedBy, queuedNotice);
  else if (saved) publish(saved.asked);

  function update(updated) {
    overview = updated;
    showNotice(buildCurrentNotice);
  }

  return { node, publish, rollback, cancel, update };
}
