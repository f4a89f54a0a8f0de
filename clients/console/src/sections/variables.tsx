// Lists an app's environment variables, and sets, imports and removes them. The service never returns a value.

import { useCallback, useState } from "preact/hooks";
import type { CallOptions, Variable } from "shiponce-client";
import type { Overview } from "../following/overview.js";
import { count } from "../format.js";
import { useQuery } from "../query.js";
import { post } from "../session/console-routes.js";
import { useSession } from "../session/session.js";
import { Badge, Button, Notice } from "../widgets/basics.js";
import { ask } from "../widgets/dialog.js";
import { FileButton, onSubmitOf, useAction } from "../widgets/forms.js";
import { Loaded, Panel, Rows } from "../widgets/section.js";

const KINDS = {
  secret: { label: "Secret, for the live app only", flags: {} },
  forPreviews: { label: "Secret, for previews too", flags: { forPreviews: true } },
  unmasked: { label: "Not secret: shown in logs, and for previews too", flags: { unmasked: true } },
};

export function Variables({ overview: { projectId, live } }: { overview: Overview }) {
  const session = useSession();
  const { client } = session;
  const load = useCallback(
    async (options: CallOptions) => (await client.call("listVariables", { projectId }, options)).variables,
    [client, projectId],
  );
  const query = useQuery(load, 10_000);
  const { run, isBusy, problem } = useAction();
  const [kind, setKind] = useState<keyof typeof KINDS>("secret");
  const [done, setDone] = useState("");

  async function update(values: Record<string, string>, unset: string[], summary: string) {
    setDone("");
    const set = Object.entries(values).map(([name, value]) => ({ name, value, ...KINDS[kind].flags }));
    await client.call("updateVariables", { projectId, set, unset });
    setDone(summary);
    // The next value may be a secret, whatever this one was.
    setKind("secret");
    query.reload();
  }

  /** This asks the service, because the list on the page may be old or still loading. */
  async function existing(names: string[]): Promise<string[]> {
    return (await load({})).map(({ name }) => name).filter((name) => names.includes(name));
  }

  async function setOne(name: string, value: string, form: HTMLFormElement) {
    const text = "Its present value is lost, because values cannot be read back.";
    if ((await existing([name])).length && !(await ask({ title: `Replace ${name}?`, text, action: "Replace" }))) return;
    await update({ [name]: value }, [], `Set ${name}.`);
    for (const field of form.querySelectorAll<HTMLInputElement>("[name]")) field.value = "";
  }

  async function importFile(file: File) {
    const path = `/api/env-files?name=${encodeURIComponent(file.name)}`;
    const { values, leftOut } = await post<{ values: Record<string, string>; leftOut: string[] }>(session, path, file);
    const names = Object.keys(values);
    if (!names.length) throw new Error(`${file.name} has no variables to import. Write one NAME=value on each line.`);
    const text = (
      <ImportSummary names={names} replaced={await existing(names)} leftOut={leftOut} kind={KINDS[kind].label} />
    );
    if (!(await ask({ title: `Import ${count(names.length, "variable")}?`, text, action: "Import" }))) return;
    await update(values, [], `Imported ${count(names.length, "variable")} from ${file.name}.`);
  }

  async function remove(name: string) {
    const text =
      "Its value is lost, because values cannot be read back. The live release keeps it until the next publish.";
    if (await ask({ title: `Remove ${name}?`, text, action: "Remove", isDestructive: true })) {
      await update({}, [name], `Removed ${name}.`);
    }
  }

  const mayChange = session.may("manage");
  return (
    <>
      {mayChange && (
        <Panel title="Add variables" about="Builds and releases get them from the next publish on.">
          <form
            class="fields"
            onSubmit={onSubmitOf((field, form) => run(() => setOne(field("name").trim(), field("value"), form)))}
          >
            <label class="field">
              Name
              <input
                name="name"
                class="code"
                required
                placeholder="DATABASE_URL"
                autocomplete="off"
                autocapitalize="characters"
                spellcheck={false}
              />
            </label>
            <label class="field">
              Value
              <textarea
                name="value"
                class="code"
                rows={1}
                autocomplete="off"
                autocapitalize="none"
                spellcheck={false}
              />
            </label>
            <label class="field">
              Kind
              <select value={kind} onChange={(event) => setKind(event.currentTarget.value as keyof typeof KINDS)}>
                {Object.entries(KINDS).map(([value, { label }]) => (
                  <option key={value} value={value}>
                    {label}
                  </option>
                ))}
              </select>
            </label>
            <footer class="actions">
              <FileButton label="Import a .env file" onFiles={([file]) => file && run(() => importFile(file))} />
              <Button kind="primary" type="submit" aria-disabled={isBusy}>
                Save
              </Button>
            </footer>
          </form>
        </Panel>
      )}
      <div aria-live="polite">
        {problem ? (
          <Notice tone="bad" title="The change failed" text={problem} />
        ) : done ? (
          <Notice tone="good" title={done} text="This takes effect at the next publish." />
        ) : (
          live?.variablesChanged && (
            <Notice tone="info" title="The live release has other values" text="Publish again to give it these." />
          )
        )}
      </div>
      <Panel title="Variables" about="Values are stored encrypted, and are never shown again.">
        <Loaded query={query}>
          {(variables) => (
            <Rows none="This app has no variables.">
              {variables.map((variable) => (
                <Row
                  key={variable.name}
                  variable={variable}
                  onRemove={mayChange && (() => run(() => remove(variable.name)))}
                />
              ))}
            </Rows>
          )}
        </Loaded>
      </Panel>
    </>
  );
}

function Row({
  variable: { name, unmasked, forPreviews },
  onRemove,
}: {
  variable: Variable;
  onRemove: false | (() => void);
}) {
  return (
    <li>
      <strong class="summary code">{name}</strong>
      <div class="actions">
        <Badge tone="quiet">{unmasked ? "Not secret" : "Secret"}</Badge>
        {(unmasked || forPreviews) && <Badge tone="info">Previews too</Badge>}
        {onRemove && (
          <Button small aria-label={`Remove ${name}`} onClick={onRemove}>
            Remove
          </Button>
        )}
      </div>
    </li>
  );
}

function ImportSummary({
  names,
  replaced,
  leftOut,
  kind,
}: Record<"names" | "replaced" | "leftOut", string[]> & { kind: string }) {
  return (
    <>
      <p class="code">{names.join(", ")}</p>
      <p>{kind}.</p>
      {replaced.length > 0 && (
        <p>
          <strong>The present values of {replaced.join(", ")} are lost.</strong>
        </p>
      )}
      {leftOut.length > 0 && <p>Left out, because the platform sets them: {leftOut.join(", ")}.</p>}
    </>
  );
}
