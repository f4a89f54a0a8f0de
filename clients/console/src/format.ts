// Formats times, sizes and names for display.

import type { Source } from "shiponce-client";

export interface Timestamp {
  seconds: bigint;
  nanos: number;
}

/** Milliseconds since 1970. */
export const toMs = ({ seconds, nanos }: Timestamp): number => Number(seconds) * 1000 + nanos / 1e6;

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** Ids may start with a timestamp, so the random end is the part that tells them apart. */
export const shortId = (id: string): string => id.slice(-7);

export function duration(ms: number): string {
  const seconds = Math.max(0, ms) / 1000;
  if (seconds < 10) return `${seconds.toFixed(1)}s`;
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours) return `${hours}h ${minutes}m`;
  return `${minutes ? `${minutes}m ` : ""}${Math.floor(seconds % 60)}s`;
}

const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
] as const;

/** Such as "3 days". It is empty for less than a minute. */
export function roughDuration(ms: number): string {
  const unit = UNITS.find(([, length]) => ms >= length);
  return unit ? count(Math.round(ms / unit[1]), unit[0]) : "";
}

/** Such as "5 minutes ago" or "in 7 days". */
export function relativeTime(ms: number, now: number): string {
  const distance = roughDuration(Math.abs(now - ms));
  if (!distance) return "just now";
  return ms < now ? `${distance} ago` : `in ${distance}`;
}

export function size(bytes: number | bigint): string {
  const power = Math.min(3, Math.floor(Math.log10(Number(bytes) || 1) / 3));
  return `${Number((Number(bytes) / 1000 ** power).toFixed(1))} ${["B", "kB", "MB", "GB"][power]}`;
}

export function sourceName(source: Source | undefined): string {
  const { kind } = source ?? {};
  return kind?.case === "archiveDigest" ? kind.value.slice(0, "sha256:".length + 8) : safeText(kind?.value ?? "");
}

/* eslint-disable no-control-regex -- These find control characters, as client/terminal.py does in the SDK. */
const ESCAPE_SEQUENCES =
  /(?:\x1b\[|\x9b)[0-?]{0,256}[ -/]{0,8}[@-~]|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x90-\x9f]{0,4096}(?:\x07|\x1b\\|\x9c)|\x1b[ -/]{0,8}[0-~]/g;
const LINE_BREAKS = /[\r\n\v\f\x85\u2028\u2029]+/g;
const UNSAFE = /[\x00-\x08\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;
/* eslint-enable no-control-regex */

/** Returns the text as one line, with no escape sequence, control character but the tab, or bidirectional override. */
export function safeText(text: string): string {
  return text.replace(ESCAPE_SEQUENCES, "").replace(LINE_BREAKS, " ").replace(UNSAFE, "\ufffd");
}

/** Applies `safeText` to each line of a message. */
export const safeLines = (text: string): string => text.split("\n").map(safeText).join("\n");
