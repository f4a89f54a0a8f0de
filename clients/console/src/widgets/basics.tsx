// Small components that every page uses.

import type { ButtonHTMLAttributes, ComponentChildren } from "preact";
import { relativeTime, safeLines, safeText, type Timestamp, toMs } from "../format.js";
import { Store, useStore } from "../store.js";
import { Icon, type IconName } from "./icons.js";

/** A CSS class that sets a colour. */
export type Tone = "good" | "bad" | "warn" | "info" | "busy" | "waiting" | "quiet" | "todo";

interface Children {
  children?: ComponentChildren;
}

const TONE_ICONS: Partial<Record<Tone, IconName>> = {
  good: "check",
  bad: "cross",
  quiet: "dash",
  info: "info",
  warn: "alert",
};

export function Badge({ tone, children }: { tone: Tone } & Children) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

/** A round symbol for a tone. That of "busy" spins. */
export function Mark({ tone }: { tone: Tone }) {
  const icon = TONE_ICONS[tone];
  return <span class={`mark ${tone}`}>{icon && <Icon name={icon} />}</span>;
}

type ButtonProps = Omit<ButtonHTMLAttributes<HTMLButtonElement>, "icon"> & {
  kind?: "primary" | "danger" | "plain";
  small?: boolean;
  icon?: IconName;
};

export function Button({ kind, small, icon, children, ...attributes }: ButtonProps) {
  return (
    <button type="button" class={["button", kind, small && "small"].filter(Boolean).join(" ")} {...attributes}>
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

/** Makes a link only for an http or https URL, because the URL comes from a back end and is not trusted. */
export function SiteLink({ url }: { url: string }) {
  if (!/^https?:\/\//i.test(url)) return <span>{safeText(url)}</span>;
  return (
    <a class="site" href={url} target="_blank" rel="noopener noreferrer">
      <span>{safeText(url.replace(/^https?:\/\/|\/$/gi, ""))}</span>
      <Icon name="external" />
    </a>
  );
}

/** Its children are its buttons. A "bad" notice is announced to screen readers at once. */
export function Notice({ tone, title, text, children }: { tone: Tone; title: string; text?: string } & Children) {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : undefined}>
      <Mark tone={tone} />
      <div class="notice-text">
        <strong>{title}</strong>
        {text && <p>{safeLines(text)}</p>}
      </div>
      <div class="actions">{children}</div>
    </div>
  );
}

export function EmptyState({ icon, title, children }: { icon: IconName; title: string } & Children) {
  return (
    <div class="empty">
      <span class="emblem">
        <Icon name={icon} />
      </span>
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Skeleton({ rows }: { rows: number }) {
  return (
    <div class="skeleton" role="status" aria-label="Loading">
      {Array.from({ length: rows }, (_, index) => (
        <div key={index} />
      ))}
    </div>
  );
}

const clock = new Store(Date.now());
setInterval(() => clock.set(Date.now()), 10_000);

/** The time in milliseconds, to within ten seconds. */
export const useNow = (): number => useStore(clock);

/** Such as "5 minutes ago", kept up to date, with the exact time as its tooltip. */
export function RelativeTime({ time }: { time: Timestamp | undefined }) {
  const now = useNow();
  if (!time) return null;
  const date = new Date(toMs(time));
  return (
    <time dateTime={date.toISOString()} title={date.toLocaleString()}>
      {relativeTime(toMs(time), now)}
    </time>
  );
}
