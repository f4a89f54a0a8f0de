// Bundles the console into the Python package. With --check it writes nothing, and fails if the committed files differ.

import { mkdirSync, readFileSync, writeFileSync, existsSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

const OUTPUT = "../../services/shiponce/console/static/generated";
const BANNER =
  "/* Generated from clients/console by `make console`. Do not edit. See licenses.txt for its libraries. */";
// Libraries under this licence do not ship its text, which must be distributed with them. TypeScript does ship it.
const APACHE_LICENSE = "node_modules/typescript/LICENSE.txt";

const { outputFiles, metafile } = await build({
  entryPoints: { console: "src/main.tsx" },
  outdir: OUTPUT,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox124", "safari17.5"],
  banner: { js: BANNER, css: BANNER },
  legalComments: "none",
  metafile: true,
  write: false,
});

/** The licence file of each bundled library or, if it has none, the notices at the top of its bundled files. */
function licenses() {
  const notices = new Map();
  for (const path of Object.keys(metafile.inputs).sort()) {
    const [folder] = path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/) ?? [];
    if (!folder) continue;
    const { name, version, license } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
    const title = `${name} ${version}, under ${license}`;
    const header = () => readFileSync(path, "utf8").match(/^\/\/ Copyright.*\n(\/\/.*\n)*/)?.[0] ?? "";
    const text = existsSync(join(folder, "LICENSE")) ? readFileSync(join(folder, "LICENSE"), "utf8") : header();
    notices.set(title, (notices.get(title) ?? new Set()).add(text.replace(/^\/\/ ?/gm, "").trim()));
  }
  const sections = [...notices].map(([title, texts]) => [title, ...texts].filter(Boolean).join("\n\n"));
  const apache = readFileSync(APACHE_LICENSE, "utf8").replaceAll("\r", "").trim();
  return `${["console.js includes these libraries.", ...sections, apache].join(`\n\n${"=".repeat(80)}\n\n`)}\n`;
}

const files = [...outputFiles.map(({ path, text }) => [basename(path), text]), ["licenses.txt", licenses()]];
for (const [name, text] of files) {
  const path = join(OUTPUT, name);
  if (!process.argv.includes("--check")) {
    mkdirSync(OUTPUT, { recursive: true });
    writeFileSync(path, text);
  } else if (!existsSync(path) || readFileSync(path, "utf8") !== text) {
    console.error(`The console's generated/${name} is out of date: run make console`);
    process.exitCode = 1;
  }
}
