// Reads what the user dropped or chose, and uploads it.

import { newRequestId, type UploadedSource } from "shiponce-client";
import { count, size } from "../format.js";
import { post, uploadingClient } from "../session/console-routes.js";
import type { Session } from "../session/session.js";
import type { Files, Request } from "./intent.js";
import { warningsFor } from "./needed-files.js";

const ARCHIVE = /\.(zip|tgz|tar|tar\.gz)$/i;
const MAX_FILES = 500_000;

/** Files on the user's disk. */
export interface LocalFiles extends Files {
  /** The files that .gitignore leaves out although the site uses them. */
  warnings: string[];
  /** When a chosen folder was listed. A browser cannot see what is added later, unless the folder was dropped. */
  readTime?: Date;
  /** Returns the body of the upload, and its route. A dropped folder is listed again. */
  read(session: Session, signal: AbortSignal): Promise<Upload>;
}

interface Upload {
  route: string;
  body: Blob;
}

/** Each path of a folder, with a function that opens it. The path of an empty folder ends with "/", and has none. */
type Listing = Map<string, (() => File | Promise<File>) | undefined>;

export const isLocal = (files: Files | undefined): files is LocalFiles => files !== undefined && "read" in files;

/** This must be called during the drop event, because the browser clears the items afterwards. */
export async function fromDrop(session: Session, transfer: DataTransfer): Promise<LocalFiles> {
  const entries = [...transfer.items].flatMap((item) => item.webkitGetAsEntry() ?? []);
  if (!entries.some((entry) => entry.isDirectory)) return fromInput(session, [...transfer.files]);
  const singleFolder = entries.length === 1 ? entries[0] : undefined;
  const read = async (session: Session, signal?: AbortSignal) =>
    packFolder(session, await list(singleFolder ? await childrenOf(singleFolder) : entries), signal);
  const { summary, warnings } = await read(session);
  return { id: newRequestId(), name: singleFolder?.name ?? "", summary, warnings, read };
}

export async function fromInput(session: Session, chosen: File[]): Promise<LocalFiles> {
  const [first] = chosen;
  const id = newRequestId();
  if (first && chosen.length === 1 && !first.webkitRelativePath && first.name !== "index.html") {
    if (!ARCHIVE.test(first.name)) {
      const advice = "To publish it, choose the folder that it is in.";
      throw new Error(`${first.name} is not a folder, a .zip or a .tar.gz. ${advice}`);
    }
    const read = () => Promise.resolve({ route: "/api/sources/archive", body: first });
    return { id, name: first.name, summary: `Archive, ${size(first.size)}`, warnings: [], read };
  }
  const readTime = new Date();
  const pathOf = (file: File) => file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name;
  const folder = await packFolder(session, new Map(chosen.map((file) => [pathOf(file), () => file])));
  const name = first?.webkitRelativePath.split("/")[0] ?? "";
  const { summary, warnings } = folder;
  return { id, name, summary, warnings, readTime, read: () => Promise.resolve(folder) };
}

// A dropped folder is listed once for each press, so that a second try cannot send other files than the first.
const preparedUploads = new WeakMap<Request, Upload>();

export async function upload(
  session: Session,
  request: Request,
  files: LocalFiles,
  { signal, onProgress }: { signal: AbortSignal; onProgress: (fraction: number) => void },
): Promise<UploadedSource> {
  let prepared: Upload;
  try {
    prepared = preparedUploads.get(request) ?? (await files.read(session, signal));
    preparedUploads.set(request, prepared);
    // The browser refuses to send a file that has changed since it was listed, and reports that as a network error.
    // Reading the files first lets us tell the two apart.
    await prepared.body
      .stream()
      .pipeTo(new WritableStream(), { signal })
      .catch(() => Promise.reject(new DOMException()));
  } catch (cause) {
    if (!(cause instanceof DOMException)) throw cause;
    throw new Error("The files have changed since you chose them. Choose them again.", { cause });
  }
  return uploadingClient(session, prepared.route, onProgress).upload(prepared.body, { signal });
}

async function list(entries: FileSystemEntry[], prefix = "", listing: Listing = new Map()): Promise<Listing> {
  if (prefix && !entries.length) listing.set(prefix, undefined);
  for (const entry of entries) {
    if (entry.name === ".git") continue;
    const open = () => new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject));
    if (entry.isDirectory) await list(await childrenOf(entry), `${prefix}${entry.name}/`, listing);
    else listing.set(prefix + entry.name, open);
    if (listing.size > MAX_FILES) throw new Error(`That is more than ${count(MAX_FILES, "file")}. Drop an archive.`);
  }
  return listing;
}

async function childrenOf(folder: FileSystemEntry): Promise<FileSystemEntry[]> {
  const reader = (folder as FileSystemDirectoryEntry).createReader();
  const children = [];
  // The browser returns the entries in batches, and an empty batch at the end.
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return children;
    children.push(...batch);
  }
}

/** The console decides what .gitignore leaves out, by the SDK's rules, before any other file is sent. */
async function packFolder(session: Session, listing: Listing, signal?: AbortSignal) {
  const ignoreFiles: Record<string, string> = {};
  for (const [path, open] of listing) {
    if (open && /(^|\/)\.gitignore$/.test(path)) ignoreFiles[path] = await base64(await open());
  }
  const request = JSON.stringify({ paths: [...listing.keys()], ignoreFiles });
  const { paths } = await post<{ paths: string[] }>(session, "/api/sources/select", request, signal);

  const opened = await Promise.all(paths.map(async (path) => [path, await listing.get(path)?.()] as const));
  const kept = new Map(opened.flatMap(([path, file]) => (file ? [[path, file] as const] : [])));
  if (!kept.size) {
    throw new Error("There are no files to publish: the folder is empty, or .gitignore leaves all of them out.");
  }
  const ignored = new Set([...listing.keys()].filter((path) => listing.get(path) && !kept.has(path)));
  const files = [...kept].map(([path, file]) => [path, file.size] as const);
  const bytes = files.reduce((sum, [, each]) => sum + each, 0);
  const contents = JSON.stringify({ files, folders: paths.filter((path) => !kept.has(path)) });
  const ignoredNote = ignored.size ? ` · ${ignored.size.toLocaleString("en")} ignored` : "";
  return {
    summary: `${count(kept.size, "file")}, ${size(bytes)}${ignoredNote}`,
    warnings: await warningsFor(kept, ignored),
    route: "/api/sources/folder",
    // The browser reads a Blob of Files from disk while it sends it, so the folder is never held in memory.
    body: new Blob([contents, "\n", ...kept.values()]),
  };
}

async function base64(file: File): Promise<string> {
  return btoa(Array.from(new Uint8Array(await file.arrayBuffer()), (byte) => String.fromCharCode(byte)).join(""));
}
