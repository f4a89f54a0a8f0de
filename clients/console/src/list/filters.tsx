// The search box and the filters above the list of apps.

import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { navigate, withQuery } from "../router.js";
import { Icon } from "../widgets/icons.js";
import { FIRST_PAGE, STATES, type View } from "./view.js";

// A search starts once the user has stopped typing for this long.
const TYPING_PAUSE_MS = 200;

export function Filters({ view, showsTenant }: { view: View; showsTenant: boolean }) {
  const form = useRef<HTMLDivElement>(null);

  useEffect(() => {
    const focusSearch = (event: KeyboardEvent) => {
      const isTyping = document.activeElement?.closest("input, select, textarea, dialog");
      if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping) return;
      event.preventDefault();
      form.current?.querySelector("input")?.focus();
    };
    addEventListener("keydown", focusSearch);
    return () => removeEventListener("keydown", focusSearch);
  }, []);

  return (
    <div ref={form} class="app-filters" role="search">
      <label class="app-search">
        <Icon name="search" />
        <TextFilter parameter="q" current={view.q} label="Search apps" placeholder="Search apps" />
        <kbd aria-hidden="true">/</kbd>
      </label>
      <select
        aria-label="State"
        value={view.state}
        onChange={(event) => navigate(withQuery({ state: event.currentTarget.value, ...FIRST_PAGE }))}
      >
        {[...STATES].map(([value, { label }]) => (
          <option key={value} value={value}>
            {label}
          </option>
        ))}
      </select>
      {showsTenant && <TextFilter parameter="tenant" current={view.tenant} label="Tenant" placeholder="All tenants" />}
    </div>
  );
}

interface TextFilterProps {
  parameter: keyof View;
  current: string;
  label: string;
  placeholder: string;
}

/** Puts what the user types into a parameter of the address, and shows that parameter when something else changes it. */
function TextFilter({ parameter, current, label, placeholder }: TextFilterProps) {
  const input = useRef<HTMLInputElement>(null);
  const timer = useRef(0);

  useLayoutEffect(() => {
    if (input.current && input.current.value.trim() !== current) input.current.value = current;
    return () => clearTimeout(timer.current);
  }, [current]);

  function searchSoon(text: string) {
    clearTimeout(timer.current);
    // Only the start of a search is a step for the Back button, and not each change to it.
    const search = () => navigate(withQuery({ [parameter]: text, ...FIRST_PAGE }), { replace: current !== "" });
    if (text !== current) timer.current = setTimeout(search, TYPING_PAUSE_MS);
  }

  return (
    <input
      ref={input}
      type="search"
      aria-label={label}
      placeholder={placeholder}
      autocapitalize="none"
      autocomplete="off"
      spellcheck={false}
      maxLength={128}
      onInput={(event) => searchSoon(event.currentTarget.value.trim())}
    />
  );
}
