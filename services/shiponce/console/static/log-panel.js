// Shows the deployment's log and the running app's output as two tabs, with a filter and a download button.

import { appPath, poll, request, signOutIfUnauthenticated } from "./api.js";
import { element } from "./dom.js";
import { LogView } from "./log-view.js";
import { button } from "./widgets.js";

export function logPanel(projectId, deploymentId, signal) {
  const log = new LogView("Deployment log");
  const output = new LogView("App output");
  const views = [log, output];
  let selected = log;
  let polling = null;

  const tabs = views.map((view) =>
    element("button.tab", { type: "button", role: "tab", onclick: () => select(view) }, view.name),
  );
  const filter = element("input.filter", { type: "search", placeholder: "Filter lines", "aria-label": "Filter lines" });
  filter.oninput = () => views.forEach((view) => view.filter(filter.value));

  function select(view) {
    selected = view;
    views.forEach((each, index) => {
      each.node.hidden = each !== view;
      tabs[index].ariaSelected = each === view;
      tabs[index].tabIndex = each === view ? 0 : -1;
    });
    polling?.abort();
    polling = new AbortController();
    if (view === output) poll(refreshOutput, AbortSignal.any([signal, polling.signal]));
  }

  function onkeydown(event) {
    if (!["ArrowLeft", "ArrowRight"].includes(event.key)) return;
    select(selected === log ? output : log);
    tabs[views.indexOf(selected)].focus();
  }

  async function refreshOutput() {
    try {
      const { lines, notCollected } = await request(`${appPath(projectId)}/output`);
      const nothingPrinted = "Nothing has been printed. A static site runs no program, and so has no output.";
      output.replace(lines, notCollected ? "This platform does not collect what apps print." : nothingPrinted);
    } catch (problem) {
      output.replace([], `The output cannot be read. ${signOutIfUnauthenticated(problem).message}`);
    }
  }

  function download() {
    const href = URL.createObjectURL(new Blob([selected.text()], { type: "text/plain" }));
    element("a", { href, download: `${projectId}-${selected === log ? deploymentId : "output"}.log` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  output.replace([], "Loading the output…");
  select(log);
  const save = button("", download, {
    kind: "plain",
    iconName: "download",
    "aria-label": "Download",
    title: "Download",
  });
  const bar = element(
    "div.log-bar",
    element("div.tabs", { role: "tablist", onkeydown }, tabs),
    element("div.tools", filter, save),
  );
  return {
    node: element("div.logs", bar, log.node, output.node),
    add: (lines, emptyMessage) => log.add(lines, emptyMessage),
  };
}
