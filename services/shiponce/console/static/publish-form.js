// Chooses files, uploads them, and hands their source on. Files may be dropped anywhere on the page.

import { element, fill, icon } from "./dom.js";
import { fromDrop, fromInput, send } from "./files.js";
import { button, notice } from "./widgets.js";
import { size, sourceName } from "./words.js";

/** onPublish({source, labels}) does the publishing. `fields` go above the button, and `mayStart` can hold it back. */
export function publishForm({ title, session, signal, fields, onChosen, mayStart, onPublish }) {
  let [upload, last, isBusy, choices] = [null, null, false, 0];
  const [chosen, progress, problems] = [element("div", { "aria-live": "polite" }), element("div"), element("div")];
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
      glyph: "cross",
      "aria-label": "Remove these files",
    });
    if (upload) fill(chosen, row(upload.name || "Your files", upload.summary, remove));
    else fill(chosen, last && row("The last source, again", sourceName(last.source)));
  }

  async function choose(reading) {
    const choice = ++choices;
    fill(problems);
    fill(chosen, element("div.chosen.muted", element("span.mark.busy"), "Reading the files…"));
    upload = "reading";
    let result = null;
    try {
      result = await reading;
      if (result?.bytes > session.maxSourceBytes) {
        throw new Error(`That is more than ${size(session.maxSourceBytes)}. Leave out what a build can make.`);
      }
    } catch (error) {
      result = null;
      if (choice === choices) fill(problems, notice("bad", "These files cannot be published", error.message));
    }
    if (choice !== choices) return;
    upload = result;
    draw();
    if (upload) onChosen?.(upload.name ?? "");
  }

  async function uploaded() {
    const [bar, stop] = [element("progress", { "aria-label": "Upload" }), new AbortController()];
    fill(
      progress,
      element(
        "div.uploading",
        bar,
        button("Stop", () => stop.abort(), { kind: "plain" }),
      ),
    );
    const onProgress = (part) => (part < 1 ? (bar.value = part) : bar.removeAttribute("value"));
    return { source: await send(upload, { onProgress, signal: AbortSignal.any([signal, stop.signal]) }) };
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy || upload === "reading") return;
    if (!upload && !last) return fill(problems, notice("info", "Choose a folder or an archive first."));
    fill(problems);
    submit.ariaDisabled = isBusy = true;
    try {
      if (mayStart && !(await mayStart())) return;
      const sent = upload;
      await onPublish(sent ? await uploaded() : { source: last.source, labels: last.labels });
      if (upload === sent) choose(null);
    } catch (error) {
      if (error.name !== "AbortError") fill(problems, notice("bad", "Nothing was published", error.message));
    } finally {
      submit.ariaDisabled = isBusy = false;
      fill(progress);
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
    /** Names the deployment whose source is published if no files are chosen. */
    offerAgain(deployment) {
      const isNew = JSON.stringify(deployment?.source) !== JSON.stringify(last?.source);
      last = deployment;
      if (isNew && !upload) draw();
    },
  };
}
