import { useLayoutEffect, useRef } from "preact/hooks";

export interface SectionLink {
  label: string;
  href: string;
  isCurrent: boolean;
}

/** The row of links under a page's title. On a narrow screen it scrolls, and keeps the current one in view. */
export function SectionLinks({ links }: { links: SectionLink[] }) {
  const nav = useRef<HTMLElement>(null);
  const current = links.find(({ isCurrent }) => isCurrent)?.href;
  useLayoutEffect(() => {
    const link = nav.current?.querySelector<HTMLElement>("[aria-current]");
    if (link) nav.current?.scrollTo({ left: link.offsetLeft + (link.offsetWidth - nav.current.offsetWidth) / 2 });
  }, [current]);
  return (
    <nav ref={nav} class="section-links" aria-label="Sections">
      {links.map(({ label, href, isCurrent }) => (
        <a key={href} href={href} aria-current={isCurrent ? "page" : undefined}>
          {label}
        </a>
      ))}
    </nav>
  );
}
