const PATHS = {
  alert: "M12 7v6M12 17v.1",
  check: "M6 12.5l4 4 8-9",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  cross: "M7 7l10 10M17 7L7 17",
  dash: "M7 12h10",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7 10l5 5 5-5M5 20h14",
  external: "M8 16l9-9M9 7h8v8",
  folder: "M3 6h6l2 2.5h10V19H3z",
  info: "M12 11v6M12 7v.1",
  key: "M4 16a4 4 0 108 0 4 4 0 10-8 0M11 13l9-9M16 8l3 3",
  left: "M15 6l-6 6 6 6",
  right: "M9 6l6 6-6 6",
  search: "M4 11a7 7 0 1014 0 7 7 0 10-14 0M16 16l4 4",
  upload: "M12 15V4M7 9l5-5 5 5M5 15v5h14v-5",
  warning: "M12 4l10 16H2zM12 11v3M12 17v.1",
  wrap: "M4 6h16M4 12h13a3 3 0 010 6h-5M14 15.5L11.5 18l2.5 2.5M4 18h4",
};

export type IconName = keyof typeof PATHS;

/** A decoration, which screen readers skip. Whatever holds it needs a text or an `aria-label`. */
export function Icon({ name }: { name: IconName }) {
  return (
    <svg viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
