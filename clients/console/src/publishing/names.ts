// The names of apps and their links. What is valid is decided by rpc/fields.py.

// These say nothing about the app, and two apps that were both named after one would replace each other.
const OUTPUT_FOLDERS = ["dist", "build", "out", "public", "_site"];
const MAX_SLUG_LENGTH = 63;

export const isProjectId = (name: string): boolean => /^[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}$/.test(name);
export const isSlug = (name: string): boolean => /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(name);

const unaccented = (name: string) => name.toUpperCase().toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "");

/** "Café Straße" gives "cafe-strasse". It is empty if the name has no Latin letter or digit. */
function simplified(name: string, maxLength = MAX_SLUG_LENGTH): string {
  const hyphenated = unaccented(name)
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^-/, "");
  return hyphenated.slice(0, maxLength).replace(/-$/, "");
}

/** A valid slug, which is also a valid project id. */
export const slugFor = (name: string): string => simplified(name) || "my-app";

/**
 * The name that `shiponce publish` gives the same folder or archive, or else none. The command uses the parent of an
 * output folder, which a browser cannot see, and adds a hash to a name that loses letters: see client/naming.py.
 */
export function suggestedName(fileName: string): string {
  const name = fileName.replace(/\.(zip|tgz|tar(\.gz)?)$/i, "");
  const losesLetters = /\P{ASCII}/u.test(unaccented(name)) || simplified(name, Infinity).length > MAX_SLUG_LENGTH;
  return losesLetters || OUTPUT_FOLDERS.includes(name.toLowerCase()) ? "" : simplified(name);
}

/** What to offer when a slug is taken or reserved: "shop" gives "shop-2", and that gives "shop-3". */
export function anotherSlug(refused: string): string {
  const [, start = refused, number = "1"] = /^(.+)-(\d{1,6})$/.exec(refused) ?? [];
  const suffix = `-${Number(number) + 1}`;
  return (simplified(start, MAX_SLUG_LENGTH - suffix.length) || "my-app") + suffix;
}
