// Asks the user to confirm something, in a modal dialog.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Store, useStore } from "../store.js";
import { Button } from "./basics.js";

export interface Question {
  title: string;
  text: ComponentChildren;
  /** The label of the button that confirms. */
  action: string;
  isDestructive?: boolean;
  /** What the user must type in order to confirm. */
  mustType?: string;
  /** The label of a field for a reason. */
  reasonLabel?: string;
}

export const AUDIT_REASON = "Reason, for the audit log (optional)";

type Answer = { reason: string } | undefined;
type OpenQuestion = Question & { id: number; resolve: (answer: Answer) => void };

const open = new Store<OpenQuestion | undefined>(undefined);
let lastId = 0;

/** Resolves to undefined if the user cancels. A question that is still open counts as cancelled. */
export function ask(question: Question): Promise<Answer> {
  open.value?.resolve(undefined);
  return new Promise((resolve) => open.set({ ...question, id: ++lastId, resolve }));
}

/** Shows the question that `ask` was given. The page has one of these. */
export function OpenDialog() {
  const question = useStore(open);
  return question ? <Dialog key={question.id} {...question} /> : null;
}

function Dialog({ id, title, text, action, isDestructive, mustType, reasonLabel, resolve }: OpenQuestion) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [typed, setTyped] = useState("");
  const [reason, setReason] = useState("");
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const mayConfirm = !mustType || typed.trim() === mustType;

  function onClose() {
    resolve(dialog.current?.returnValue ? { reason: reason.trim() } : undefined);
    if (open.value?.id === id) open.set(undefined);
  }

  function onSubmit(event: Event) {
    event.preventDefault();
    if (mayConfirm) dialog.current?.close("confirmed");
  }

  return (
    <dialog ref={dialog} class="card" aria-label={title} onClose={onClose}>
      <form onSubmit={onSubmit}>
        <h2>{title}</h2>
        <div class="dialog-text">{text}</div>
        {reasonLabel && (
          <label class="field">
            {reasonLabel}
            <input value={reason} onInput={(event) => setReason(event.currentTarget.value)} maxLength={256} />
          </label>
        )}
        {mustType && (
          <label class="field">
            Type {mustType} to confirm
            <input
              value={typed}
              onInput={(event) => setTyped(event.currentTarget.value)}
              autocapitalize="none"
              autofocus
            />
          </label>
        )}
        <div class="actions">
          <Button autofocus={!mustType} onClick={() => dialog.current?.close()}>
            Cancel
          </Button>
          <Button kind={isDestructive ? "danger" : "primary"} type="submit" disabled={!mayConfirm}>
            {action}
          </Button>
        </div>
      </form>
    </dialog>
  );
}
