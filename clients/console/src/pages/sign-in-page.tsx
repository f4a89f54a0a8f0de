import type { TargetedSubmitEvent } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../errors.js";
import { useTitle } from "../router.js";
import { signInWith } from "../session/sign-in.js";
import { Button, Notice } from "../widgets/basics.js";

export function SignInPage({ message }: { message?: string }) {
  useTitle("Sign in");
  const field = useRef<HTMLInputElement>(null);
  const [problem, setProblem] = useState("");
  useEffect(() => field.current?.focus(), []);

  function onSubmit(event: TargetedSubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    signInWith((field.current?.value ?? "").trim().replace(/^Bearer\s+/i, "")).catch((error: unknown) => {
      setProblem(messageOf(error));
      field.current?.select();
    });
  }

  return (
    <form class="card sign-in" onSubmit={onSubmit}>
      <img src="/static/logo.svg" alt="" width={40} height={40} />
      <h1>Sign in to shiponce</h1>
      <p class="muted">
        Open the link that <code>shiponce dev</code> printed, or paste a token or key.
      </p>
      {problem ? <Notice tone="bad" title={problem} /> : message && <Notice tone="warn" title={message} />}
      <label class="field">
        Token or key
        <input ref={field} type="password" required autocomplete="off" />
      </label>
      <Button kind="primary" type="submit">
        Sign in
      </Button>
    </form>
  );
}
