// The frame around every page: the top bar, the sign-in, and the choice of page.

import { hasCode, messageOf } from "../errors.js";
import { useLocation } from "../router.js";
import { isReconnecting } from "../session/outages.js";
import { describeCaller } from "../session/permissions.js";
import { SessionContext } from "../session/session.js";
import { type SignInState, signInState } from "../session/sign-in.js";
import { signOutOfAllTabs } from "../signing-out.js";
import { useStore } from "../store.js";
import { Badge, Button, EmptyState, Skeleton } from "../widgets/basics.js";
import { OpenDialog } from "../widgets/dialog.js";
import { AppPage } from "./app-page.js";
import { HomePage } from "./home-page.js";
import { SignInPage } from "./sign-in-page.js";

export function Shell() {
  const state = useStore(signInState);
  const hasOutage = useStore(isReconnecting);
  return (
    <>
      <header class="top-bar">
        <a class="brand" href="/">
          <img src="/static/logo.svg" alt="" width={24} height={24} />
          shiponce
        </a>
        <div role="status">{hasOutage && <Badge tone="warn">Reconnecting…</Badge>}</div>
        {state.kind === "signed-in" && (
          <div class="account">
            <span class="muted scope">{describeCaller(state.session.caller)}</span>
            <Button kind="plain" onClick={signOutOfAllTabs}>
              Sign out
            </Button>
          </div>
        )}
      </header>
      <main>
        <Content state={state} />
      </main>
      <OpenDialog />
    </>
  );
}

function Content({ state }: { state: SignInState }) {
  switch (state.kind) {
    case "loading":
      return <Skeleton rows={3} />;
    case "signed-out":
      return <SignInPage message={state.message} />;
    case "unreachable": {
      const title = hasCode(state.error, "internal") ? "shiponce had an internal error" : "shiponce cannot be reached";
      return (
        <EmptyState icon="alert" title={title}>
          <p>{messageOf(state.error)}</p>
          <p>This page tries again by itself.</p>
        </EmptyState>
      );
    }
    case "signed-in":
      return (
        <SessionContext.Provider value={state.session}>
          <Page />
        </SessionContext.Provider>
      );
  }
}

function Page() {
  const [, first = "", projectId, section = ""] = useLocation().pathname.split("/");
  if (first !== "apps" || !projectId) return <HomePage section={first} />;
  return <AppPage key={projectId} projectId={decoded(projectId)} section={section} />;
}

/** A name that cannot be decoded is passed on unchanged, so that the service refuses it and says why. */
function decoded(name: string): string {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}
