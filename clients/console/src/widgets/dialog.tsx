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
  /** A text field. With `mustEqual`, the user can confirm only after typing that. */
  field?: { label: string; mustEqual?: string };
}

type Answer = { typed: string } | undefined;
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

function Dialog({ id, title, text, action, isDestructive, field, resolve }: OpenQuestion) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [typed, setTyped] = useState("");
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const mayConfirm = field?.mustEqual === undefined || typed.trim() === field.mustEqual;

  function onClose() {
    resolve(dialog.current?.returnValue ? { typed: typed.trim() } : undefined);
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
        {field && (
          <label class="field">
            {field.label}
            <input value={typed} onInput={(event) => setTyped(event.currentTarget.value)} autocapitalize="none" />
          </label>
        )}
        <div class="actions">
          <Button onClick={() => dialog.current?.close()}>Cancel</Button>
          <Button kind={isDestructive ? "danger" : "primary"} type="submit" disabled={!mayConfirm}>
            {action}
          </Button>
        </div>
      </form>
    </dialog>
  );
}
