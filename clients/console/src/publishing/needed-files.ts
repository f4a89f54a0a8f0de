// Finds the files that .gitignore leaves out although a page or a style sheet of the site refers to them.
// The SDK does the same in client/needed_files.py. It cannot do it for a browser, which never uploads those files.

// These bounds keep the search quick in a large site, whose first pages use the same scripts as the rest.
const MAX_FILES_READ = 200;
const MAX_BYTES_READ = 256 * 1024;
const MAX_WARNINGS = 10;
// Matches src="…" and href="…" in HTML, and url(…) in CSS, up to any query or fragment.
const REFERENCE = /(?:\b(?:src|href)\s{0,9}=|\burl\()\s{0,9}(?:"([^"?#]*)|'([^'?#]*)|([^\s)>?#]*))/gi;
// This origin only helps to resolve paths. Nothing is requested from it.
const SITE = "http://site.invalid";

/** `kept` maps each path that will be uploaded to its File. `ignored` is the set of the folder's other paths. */
export async function warningsFor(kept: Map<string, File>, ignored: Set<string>): Promise<string[]> {
  if (!ignored.size) return [];
  const referrers = [...kept].filter(([path]) => /\.(html?|css)$/i.test(path));
  referrers.sort(([a], [b]) => a.split("/").length - b.split("/").length);
  const referrerOf = new Map<string, string>();
  for (const [referrer, file] of referrers.slice(0, MAX_FILES_READ)) {
    const text = await file.slice(0, MAX_BYTES_READ).text();
    for (const [, ...groups] of text.matchAll(REFERENCE)) {
      const path = resolve(groups.join("").replaceAll("&amp;", "&"), referrer);
      if (path && ignored.has(path) && !referrerOf.has(path)) referrerOf.set(path, referrer);
    }
  }
  return [...referrerOf].slice(0, MAX_WARNINGS).map(([path, referrer]) => `${referrer} uses ${path}.`);
}

/** Returns the path in the site that a reference leads to, or null if it leads elsewhere or is not a valid address. */
function resolve(reference: string, referrer: string): string | null {
  try {
    const url = new URL(reference, `${SITE}/${referrer.split("/").map(encodeURIComponent).join("/")}`);
    return url.origin === SITE ? decodeURIComponent(url.pathname.slice(1)) : null;
  } catch {
    return null;
  }
}
