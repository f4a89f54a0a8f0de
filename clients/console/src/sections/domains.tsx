// Lists an app's custom domains, with the DNS records that each still needs and the state of its certificate.

import { useCallback } from "preact/hooks";
import {
  type CallOptions,
  CertificateState,
  type DnsRecord,
  type Domain,
  DomainNotVerifiedError,
  DomainState,
} from "shiponce-client";
import { sendChange } from "../changes/changes.js";
import type { Overview } from "../following/overview.js";
import { safeText } from "../format.js";
import { useQuery } from "../query.js";
import { useSession } from "../session/session.js";
import { Badge, Button, Notice, RelativeTime, SiteLink, type Tone } from "../widgets/basics.js";
import { ask } from "../widgets/dialog.js";
import { Copyable, onSubmitOf, useAction } from "../widgets/forms.js";
import { Loaded, Panel, Rows } from "../widgets/section.js";

const CERTIFICATES: Partial<Record<CertificateState, [string, Tone]>> = {
  [CertificateState.NOT_MANAGED]: ["No certificate", "quiet"],
  [CertificateState.PENDING]: ["Certificate pending", "waiting"],
  [CertificateState.ISSUED]: ["Certificate issued", "good"],
  [CertificateState.FAILED]: ["Certificate failed", "bad"],
};

export function Domains({ overview: { projectId, app } }: { overview: Overview }) {
  const { client, may } = useSession();
  const version = app?.lastSequence;
  const load = useCallback(
    async (options: CallOptions) => (version === undefined ? [] : client.listDomains(projectId, options)),
    [client, projectId, version],
  );
  const query = useQuery(load, 10_000);
  const { run, isBusy, problem } = useAction();

  /** Resolves to whether the list now has the host. */
  async function add(host: string): Promise<boolean> {
    let isUnverified = false;
    const isListed = await sendChange(client, projectId, {
      noun: "new domain",
      done: `${host} was added.`,
      send: (client, options) =>
        client.addDomain(projectId, host, options).catch((error: unknown) => {
          // The list shows the record to create.
          if (!(isUnverified = error instanceof DomainNotVerifiedError)) throw error;
          return undefined;
        }),
    });
    query.reload();
    if (isUnverified && query.value?.some((domain) => domain.host === host)) {
      throw new Error(`The TXT record of ${host} was not found. A new record can take some minutes to appear.`);
    }
    return isListed;
  }

  async function remove({ host, state }: Domain) {
    const text = `The app is no longer served at ${host}, so links to it stop working, and another app may take the name.`;
    const question = { title: `Remove ${host}?`, text, action: "Remove", isDestructive: true };
    if (state !== DomainState.UNVERIFIED && !(await ask(question))) return;
    await sendChange(client, projectId, {
      noun: "removal",
      done: `${host} was removed.`,
      send: (client, options) => client.removeDomain(projectId, host, options),
    });
    query.reload();
  }

  const onSubmit = onSubmitOf((field, form) => run(async () => (await add(field("host").trim())) && form.reset()));
  return (
    <Panel title="Domains" about="A domain follows the app through publishes, rollbacks and renames.">
      {may("manage") && app && (
        <form class="inline-form" onSubmit={onSubmit}>
          <input
            name="host"
            aria-label="Domain"
            required
            placeholder="shop.example.com"
            inputMode="url"
            autocapitalize="none"
            spellcheck={false}
          />
          <Button kind="primary" type="submit" aria-disabled={isBusy}>
            Add
          </Button>
        </form>
      )}
      {problem && <Notice tone="warn" title="Not verified yet" text={problem} />}
      <Loaded query={query}>
        {(domains) => (
          <Rows none={app ? "This app has no custom domains." : "Publish the app first, and then add its domains."}>
            {domains.map((domain) => (
              <li key={domain.host}>
                <Summary domain={domain} />
                <div class="actions">
                  <Badges domain={domain} />
                  {may("manage") && domain.state === DomainState.UNVERIFIED && (
                    <Button small aria-label={`Verify ${domain.host}`} onClick={() => run(() => add(domain.host))}>
                      Verify
                    </Button>
                  )}
                  {may("manage") && (
                    <Button small aria-label={`Remove ${domain.host}`} onClick={() => run(() => remove(domain))}>
                      Remove
                    </Button>
                  )}
                </div>
                {domain.neededRecords.length > 0 && <Records records={domain.neededRecords} />}
              </li>
            ))}
          </Rows>
        )}
      </Loaded>
    </Panel>
  );
}

function Summary({ domain: { host, url, certificate, dnsProblem } }: { domain: Domain }) {
  return (
    <div class="summary">
      {url ? <SiteLink url={url} /> : <strong>{host}</strong>}
      {certificate?.expireTime && (
        <span class="muted">
          The certificate expires <RelativeTime time={certificate.expireTime} />.
        </span>
      )}
      {certificate?.detail && <span class="muted">{safeText(certificate.detail)}</span>}
      {dnsProblem && <span class="muted">{safeText(dnsProblem)}</span>}
    </div>
  );
}

function Badges({ domain: { state, neededRecords, dnsProblem, certificate } }: { domain: Domain }) {
  if (state === DomainState.UNVERIFIED) return <Badge tone="waiting">Not verified</Badge>;
  if (state === DomainState.ADDING) return <Badge tone="busy">Adding</Badge>;
  const [label, tone] = CERTIFICATES[certificate?.state ?? CertificateState.UNSPECIFIED] ?? [
    "Certificate unknown",
    "quiet",
  ];
  let dns = <Badge tone="good">Active</Badge>;
  if (dnsProblem) dns = <Badge tone="quiet">DNS not checked</Badge>;
  if (neededRecords.length) dns = <Badge tone="waiting">Needs a DNS record</Badge>;
  return (
    <>
      {dns}
      <Badge tone={tone}>{label}</Badge>
    </>
  );
}

function Records({ records }: { records: DnsRecord[] }) {
  return (
    <div class="records">
      <p class="muted">Create {records.length > 1 ? "these records" : "this record"} with your DNS provider.</p>
      {records.map(({ type, name, value }) => (
        <dl key={`${type} ${name} ${value}`} class="facts">
          <div>
            <dt>Type</dt>
            <dd class="code">{type}</dd>
          </div>
          <div>
            <dt>Name</dt>
            <dd>
              <Copyable text={name} label={`the name of the ${type} record`} />
            </dd>
          </div>
          <div>
            <dt>Value</dt>
            <dd>
              <Copyable text={value} label={`the value of the ${type} record`} />
            </dd>
          </div>
        </dl>
      ))}
    </div>
  );
}
