// Turns the files that the user dropped or chose into an upload, and sends it.
// An upload is {name, summary, bytes, route, body}. That of a folder also has `warnings`.

import { requestWithRetries } from "./api.js";
import { count, size } from "./format.js";
import { warningsFor } from "./needed-files.js";

const ARCHIVE = /\.(zip|tgz|tar|tar\.gz)$/i;
const MAX_FILES = 500_000;

/** This must be called during the drop event, because the browser clears the items afterwards. */
export async function fromDrop(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.some((entry) => entry.isDirectory)) return fromInput([...transfer.files]);
  const files = new Map();
  const emptyFolders = [];

  async function walk(children, prefix) {
    if (prefix && !children.length) emptyFolders.push(prefix);
    for (const entry of children) {
      if (entry.name === ".git") continue;
      if (entry.isDirectory) await walk(await childrenOf(entry), `${prefix}${entry.name}/`);
      else files.set(prefix + entry.name, () => new Promise((resolve, reject) => entry.file(resolve, reject)));
      if (files.size + emptyFolders.length > MAX_FILES)
        throw new Error(`That is more than ${count(MAX_FILES, "file")}. Drop an archive.`);
    }
  }

  const singleFolder = entries.length === 1 ? entries[0] : null;
  await walk(singleFolder ? await childrenOf(singleFolder) : entries, "");
  return folderUpload(singleFolder?.name ?? "", files, emptyFolders);
}

async function childrenOf(directory) {
  const reader = directory.createReader();
  const children = [];
  // The browser returns the entries in batches, and an empty batch at the end.
  while (true) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return children;
    children.push(...batch);
  }
}

export async function fromInput(chosen) {
  const [first] = chosen;
  if (chosen.length === 1 && !first.webkitRelativePath) {
    if (ARCHIVE.test(first.name)) {
      const summary = `Archive, ${size(first.size)}`;
      return { name: first.name, summary, bytes: first.size, route: "sources/archive", body: first };
    }
    if (first.name !== "index.html") {
      throw new Error(
        `${first.name} is not a folder, a .zip or a .tar.gz. To publish it, choose the folder that it is in.`,
      );
    }
  }
  const pathOf = (file) => file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name;
  return folderUpload(
    first?.webkitRelativePath.split("/")[0],
    new Map(chosen.map((file) => [pathOf(file), () => file])),
  );
}

/**
 * `files` maps each path to a function that returns its File. Each path in `emptyFolders` ends with "/"; a browser
 * reports them for a dropped folder, but not for a chosen one. The server decides what .gitignore leaves out.
 */
async function folderUpload(name, files, emptyFolders = []) {
  const ignoreFiles = {};
  for (const [path, open] of files) {
    if (/(^|\/)\.gitignore$/.test(path)) ignoreFiles[path] = await base64(await open());
  }
  const listing = { paths: [...files.keys(), ...emptyFolders], ignoreFiles };
  const selected = (await requestWithRetries("sources/select", { body: listing })).paths;
  const paths = selected.filter((path) => files.has(path));
  const folders = selected.filter((path) => !files.has(path));
  if (!paths.length)
    throw new Error("There are no files to publish: the folder is empty, or .gitignore leaves all of them out.");

  const kept = await Promise.all(paths.map((path) => files.get(path)()));
  const contents = JSON.stringify({ files: paths.map((path, index) => [path, kept[index].size]), folders });
  const bytes = kept.reduce((sum, file) => sum + file.size, 0);
  const ignored = files.size > kept.length ? ` · ${(files.size - kept.length).toLocaleString("en")} ignored` : "";
  const summary = `${count(kept.length, "file")}, ${size(bytes)}${ignored}`;
  const keptByPath = new Map(paths.map((path, index) => [path, kept[index]]));
  const warnings = await warningsFor(keptByPath, new Set([...files.keys()].filter((path) => !keptByPath.has(path))));
  // The browser reads a Blob of Files from disk while it sends it, so the folder is never held in memory.
  return { name, summary, warnings, bytes, route: "sources/folder", body: new Blob([contents, "\n", ...kept]) };
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** Sends the upload, and resolves to the source to publish. */
export async function send(upload, options) {
  try {
    // The browser refuses to send a file that has changed since it was chosen, and reports that as a network error.
    // Reading the files first lets us tell the two apart.
    await upload.body.stream().pipeTo(new WritableStream(), { signal: options.signal });
  } catch (error) {
    throw options.signal.aborted ? error : new Error("The files have changed since you chose them. Choose them again.");
  }
  return requestWithRetries(upload.route, { body: upload.body, ...options });
}
