// The form that lets the user choose files, and uploads them. Files may be dropped anywhere on the page.

import { element, setChildren, icon } from "./dom.js";
import { fromDrop, fromInput, send } from "./files.js";
import { button, notice } from "./widgets.js";
import { size, sourceName } from "./format.js";

/**
 * After the upload, the form calls onPublish({source, labels}) to publish it. `fields` are extra inputs to show above
 * the button. If `confirmStart` resolves to false, nothing is uploaded or published.
 */
export function publishForm({ title, session, signal, fields, onChosen, confirmStart, onPublish }) {
  let upload = null; // the chosen files, or "reading" while they are being read
  let lastPublish = null;
  let isBusy = false;
  let choices = 0; // counts the user's choices, so that a slow read cannot overwrite a later choice
  const chosen = element("div", { "aria-live": "polite" });
  const progress = element("div");
  const problems = element("div");
  const submit = element("button.button.primary", "Publish");

  function draw() {
    const row = (name, summary, action) =>
      element(
        "div.chosen",
        icon("folder"),
        element("div", element("strong", name), element("span.muted", summary)),
        action,
      );
    const remove = button("", () => choose(null), {
      kind: "plain",
      iconName: "cross",
      "aria-label": "Remove these files",
    });
    if (upload) setChildren(chosen, row(upload.name || "Your files", upload.summary, remove));
    else setChildren(chosen, lastPublish && row("The last source, again", sourceName(lastPublish.source)));
  }

  async function choose(reading) {
    const choice = ++choices;
    setChildren(problems);
    setChildren(chosen, element("div.chosen.muted", element("span.mark.busy"), "Reading the files…"));
    upload = "reading";
    let result = null;
    try {
      result = await reading;
      if (result?.bytes > session.maxSourceBytes) {
        throw new Error(`That is more than ${size(session.maxSourceBytes)}. Leave out generated files.`);
      }
    } catch (error) {
      result = null;
      if (choice === choices) setChildren(problems, notice("bad", "These files cannot be published", error.message));
    }
    if (choice !== choices) return;
    upload = result;
    draw();
    if (upload?.warnings?.length) {
      const advice = "Unless the build makes them, change .gitignore to keep them, and choose the folder again.";
      const text = [...upload.warnings, advice].join("\n");
      setChildren(problems, notice("warn", ".gitignore leaves out files that the site uses", text));
    }
    if (upload) onChosen?.(upload.name ?? "");
  }

  async function sendUpload() {
    const bar = element("progress", { "aria-label": "Upload" });
    const stop = new AbortController();
    setChildren(
      progress,
      element(
        "div.uploading",
        bar,
        button("Stop", () => stop.abort(), { kind: "plain" }),
      ),
    );
    const onProgress = (fraction) => (fraction < 1 ? (bar.value = fraction) : bar.removeAttribute("value"));
    return { source: await send(upload, { onProgress, signal: AbortSignal.any([signal, stop.signal]) }) };
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy || upload === "reading") return;
    if (!upload && !lastPublish) return setChildren(problems, notice("info", "Choose a folder or an archive first."));
    setChildren(problems);
    submit.ariaDisabled = isBusy = true;
    try {
      if (confirmStart && !(await confirmStart())) return;
      const sent = upload;
      await onPublish(sent ? await sendUpload() : { source: lastPublish.source, labels: lastPublish.labels });
      if (upload === sent) choose(null);
    } catch (error) {
      if (error.name !== "AbortError") setChildren(problems, notice("bad", "Nothing was published", error.message));
    } finally {
      submit.ariaDisabled = isBusy = false;
      setChildren(progress);
    }
  }

  function picker(label, attributes) {
    const input = element("input", { type: "file", hidden: true, ...attributes });
    input.onchange = () => {
      choose(fromInput([...input.files]));
      input.value = "";
    };
    return [button(label, () => input.click(), { kind: "small" }), input];
  }

  const zone = element(
    "div.drop-zone",
    icon("upload"),
    element("p", "Drop a folder, .zip or .tar.gz"),
    element(
      "div.actions",
      ...picker("Choose folder", { webkitdirectory: true }),
      ...picker("Choose archive", { accept: ".zip,.gz,.tgz,.tar" }),
    ),
  );
  const onDrag = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") choose(fromDrop(event.dataTransfer));
  };
  for (const name of ["dragover", "dragleave", "drop"]) addEventListener(name, onDrag, { signal });

  return {
    node: element(
      "form.card.publish",
      { onsubmit, "aria-label": title },
      element("h2", title),
      zone,
      chosen,
      fields,
      problems,
      progress,
      submit,
    ),
    /** Sets the deployment whose source is published again if the user chooses no files. */
    setLastPublish(deployment) {
      const isNew = JSON.stringify(deployment?.source) !== JSON.stringify(lastPublish?.source);
      lastPublish = deployment;
      if (isNew && !upload) draw();
    },
  };
}
