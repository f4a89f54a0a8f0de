// The parts of forms.

import { useRef, useState } from "preact/hooks";
import { messageOf } from "../errors.js";
import { Button } from "./basics.js";

interface FileButtonProps {
  label: string;
  onFiles: (files: File[]) => void;
  small?: boolean;
  isFolder?: boolean;
  accept?: string;
}

export function FileButton({ label, onFiles, small, isFolder, accept }: FileButtonProps) {
  const inputRef = useRef<HTMLInputElement>(null);

  function onChange() {
    if (!inputRef.current?.files?.length) return;
    onFiles([...inputRef.current.files]);
    // Without this, choosing the same file again would not be a change.
    inputRef.current.value = "";
  }

  return (
    <>
      <Button small={small} onClick={() => inputRef.current?.click()}>
        {label}
      </Button>
      <input ref={inputRef} type="file" hidden accept={accept} onChange={onChange} {...{ webkitdirectory: isFolder }} />
    </>
  );
}

/** Explains why a name is not valid, and offers one that is. */
export function NameOffer({ name, onAccept }: { name: string; onAccept: (name: string) => void }) {
  return (
    <p class="name-offer" role="status">
      A name can have only the letters a to z, digits and hyphens.{" "}
      <button type="button" class="link" onClick={() => onAccept(name)}>
        Use {name}
      </button>
    </p>
  );
}

/** Text to paste elsewhere. A page that is served over plain HTTP has no clipboard, so a click also selects it. */
export function Copyable({ text, label }: { text: string; label: string }) {
  const [copied, setCopied] = useState("");
  const copy = () => void navigator.clipboard.writeText(text).then(() => setCopied(text));
  return (
    <span class="copyable">
      <code>{text}</code>
      {"clipboard" in navigator && (
        <Button
          kind="plain"
          small
          icon={copied === text ? "check" : "copy"}
          aria-label={`Copy ${label}`}
          onClick={copy}
        />
      )}
    </span>
  );
}

/** Runs one action at a time for a component, and keeps the message of its failure. */
export function useAction() {
  const [isBusy, setBusy] = useState(false);
  const [problem, setProblem] = useState("");

  function run(action: () => Promise<unknown>): void {
    if (isBusy) return;
    setBusy(true);
    setProblem("");
    void action()
      .catch((error: unknown) => setProblem(messageOf(error)))
      .finally(() => setBusy(false));
  }

  return { run, isBusy, problem };
}

/** A form's submit handler, which is given a function that reads its fields. That gives "" for an unchecked box. */
export function onSubmitOf(handle: (field: (name: string) => string, form: HTMLFormElement) => void) {
  return (event: SubmitEvent) => {
    event.preventDefault();
    const form = event.target as HTMLFormElement;
    const data = new FormData(form);
    handle((name) => (data.get(name) as string | null) ?? "", form);
  };
}
