// The pages that are not about one app: the list of apps, all keys, and the whole audit log.

import { AppList } from "../list/app-list.js";
import { NewAppForm } from "../publishing/new-app-form.js";
import { useTitle } from "../router.js";
import { Audit } from "../sections/audit.js";
import { Keys } from "../sections/keys.js";
import type { Right } from "../session/permissions.js";
import { useSession } from "../session/session.js";
import { Button, EmptyState } from "../widgets/basics.js";
import { SectionLinks } from "../widgets/section-links.js";
import { NotAllowed } from "./not-allowed.js";

const SECTIONS: { path: string; label: string; right?: Right }[] = [
  { path: "", label: "Apps" },
  { path: "keys", label: "Keys", right: "operate" },
  { path: "audit", label: "Audit log", right: "audit" },
];

export function HomePage({ section }: { section: string }) {
  const { may } = useSession();
  const allowed = SECTIONS.filter(({ right }) => !right || may(right));
  const current = allowed.find(({ path }) => path === section);
  useTitle(current?.label ?? "Not available");
  return (
    <>
      <header class="page-head">
        <h1>{current?.label ?? "Apps"}</h1>
        {section === "" && may("preview") && (
          <span class="jump-to-form">
            <Button small icon="down" onClick={() => document.querySelector<HTMLElement>(".publish button")?.focus()}>
              Add an app
            </Button>
          </span>
        )}
      </header>
      {allowed.length > 1 && (
        <SectionLinks
          links={allowed.map(({ path, label }) => ({ label, href: `/${path}`, isCurrent: path === section }))}
        />
      )}
      {!current ? (
        <NotAllowed />
      ) : section === "" ? (
        <div class="columns">
          <AppList whenEmpty={<NoApps mayUpload={may("preview")} />} />
          {may("preview") && <NewAppForm />}
        </div>
      ) : (
        <div class="stack">{section === "keys" ? <Keys projectId="" /> : <Audit projectId="" />}</div>
      )}
    </>
  );
}

function NoApps({ mayUpload }: { mayUpload: boolean }) {
  return mayUpload ? (
    <EmptyState icon="upload" title="Publish your first app">
      <p>Drop a folder anywhere on this page, or run this in an app's folder:</p>
      <code class="command">shiponce publish</code>
    </EmptyState>
  ) : (
    <EmptyState icon="folder" title="No apps yet">
      <p>An app appears here once it is published.</p>
    </EmptyState>
  );
}
