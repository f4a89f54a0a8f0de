// Lets the user choose files, and shows those that are chosen. They may be dropped anywhere on the page.

import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../errors.js";
import { useSession } from "../session/session.js";
import { useStore } from "../store.js";
import { Button, Mark, Notice } from "../widgets/basics.js";
import { FileButton } from "../widgets/forms.js";
import { Icon } from "../widgets/icons.js";
import type { Files } from "./intent.js";
import { fromDrop, fromInput, isLocal, type LocalFiles } from "./local-files.js";
import type { Publisher } from "./publisher.js";

/** Returns the picker, and whether it is still reading. `whenNone` is shown while no files are chosen. */
export function useFilePicker(publisher: Publisher, whenNone?: ComponentChildren, onChosen?: (files: Files) => void) {
  const session = useSession();
  const { chosen, intent } = useStore(publisher.state);
  const [isReading, setReading] = useState(false);
  const [isDragging, setDragging] = useState(false);
  const [problem, setProblem] = useState("");
  // A slow read must not overwrite a later choice.
  const latestReadRef = useRef<unknown>(null);

  async function choose(reading: Promise<LocalFiles>) {
    latestReadRef.current = reading;
    setReading(true);
    setProblem("");
    const [result] = await Promise.allSettled([reading]);
    if (latestReadRef.current !== reading) return;
    setReading(false);
    if (result.status === "rejected") return setProblem(messageOf(result.reason));
    publisher.dispatch({ type: "choose", files: result.value });
    onChosen?.(result.value);
  }

  useEffect(() => {
    const onDrag = (event: DragEvent) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      setDragging(event.type === "dragover");
      if (event.type === "drop") void choose(fromDrop(session, event.dataTransfer));
    };
    const names = ["dragover", "dragleave", "drop"] as const;
    names.forEach((name) => addEventListener(name, onDrag));
    return () => names.forEach((name) => removeEventListener(name, onDrag));
  });

  const onFiles = (files: File[]) => void choose(fromInput(session, files));
  const isOnItsWay = intent?.phase.name === "sending" && intent.request.files.id === chosen?.id;
  const picker = (
    <>
      <div class={isDragging ? "drop-zone over" : "drop-zone"}>
        <Icon name="upload" />
        <p>Drop a folder, .zip or .tar.gz</p>
        <div class="actions">
          <FileButton small isFolder label="Choose folder" onFiles={onFiles} />
          <FileButton small accept=".zip,.gz,.tgz,.tar" label="Choose archive" onFiles={onFiles} />
        </div>
      </div>
      <div class="stack" aria-live="polite">
        {isReading ? (
          <div class="chosen muted">
            <Mark tone="busy" />
            Reading the files…
          </div>
        ) : chosen ? (
          <Chosen
            files={chosen}
            onRemove={isOnItsWay ? undefined : () => publisher.dispatch({ type: "removeFiles" })}
          />
        ) : (
          whenNone
        )}
      </div>
      {problem && <Notice tone="bad" title="These files cannot be published" text={problem} />}
    </>
  );
  return { picker, isReading };
}

function Chosen({ files, onRemove }: { files: Files; onRemove?: () => void }) {
  const { readTime, warnings = [] } = isLocal(files) ? files : {};
  const advice = "Unless the build makes them, change .gitignore to keep them, and choose the folder again.";
  return (
    <>
      <FilesRow name={files.name || "Your files"}>
        <span class="muted">{files.summary}</span>
        {readTime && (
          <span class="muted">
            Read at {readTime.toLocaleTimeString()}. Choose it again to include files that were added since.
          </span>
        )}
        <Button kind="plain" icon="cross" aria-label="Remove these files" disabled={!onRemove} onClick={onRemove} />
      </FilesRow>
      {warnings.length > 0 && (
        <Notice
          tone="warn"
          title=".gitignore leaves out files that the site uses"
          text={[...warnings, advice].join("\n")}
        />
      )}
    </>
  );
}

export function FilesRow({ name, children }: { name: string; children: ComponentChildren }) {
  return (
    <div class="chosen">
      <Icon name="folder" />
      <div>
        <strong>{name}</strong>
        {children}
      </div>
    </div>
  );
}
