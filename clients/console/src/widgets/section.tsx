// The layout of the pages that list and change one kind of thing.

import type { ComponentChildren } from "preact";
import { messageOf } from "../errors.js";
import type { Query } from "../query.js";
import { Notice, Skeleton } from "./basics.js";

interface PanelProps {
  title: string;
  about?: ComponentChildren;
  /** The buttons in its footer. */
  actions?: ComponentChildren;
  isDestructive?: boolean;
  children?: ComponentChildren;
}

export function Panel({ title, about, actions, isDestructive, children }: PanelProps) {
  return (
    <section class={isDestructive ? "card panel destructive" : "card panel"} aria-label={title}>
      <header>
        <h2>{title}</h2>
        {about && <p class="muted">{about}</p>}
      </header>
      {children}
      {actions && <footer class="actions">{actions}</footer>}
    </section>
  );
}

/** Shows a query's answer, or that it is loading or has failed. */
export function Loaded<T>({ query, children }: { query: Query<T>; children: (value: T) => ComponentChildren }) {
  if (query.error) return <Notice tone="bad" title="This cannot be shown" text={messageOf(query.error)} />;
  return query.value === undefined ? <Skeleton rows={3} /> : <>{children(query.value)}</>;
}

/** Its children are `li` elements. `none` is shown if it has none. */
export function Rows({ none, children }: { none: string; children: ComponentChildren[] }) {
  return children.length ? <ul class="rows">{children}</ul> : <p class="muted no-rows">{none}</p>;
}
