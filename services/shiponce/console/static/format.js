// Formats times, sizes and names for display.

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Ids may start with a timestamp, so the random end is the part that tells them apart.
export const shortId = (id) => id.slice(-7);

export const operationName = ({ operation }) => operation[0].toUpperCase() + operation.slice(1);

export function duration(ms) {
  const seconds = Math.max(0, ms) / 1000;
  if (seconds < 10) return `${seconds.toFixed(1)}s`;
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours) return `${hours}h ${minutes}m`;
  return `${minutes ? `${minutes}m ` : ""}${Math.floor(seconds % 60)}s`;
}

export function ago(time) {
  const seconds = (Date.now() - time) / 1000;
  const [unit, length] =
    [
      ["day", 86400],
      ["hour", 3600],
      ["minute", 60],
    ].find(([, each]) => seconds >= each) ?? [];
  return unit ? `${count(Math.floor(seconds / length), unit)} ago` : "just now";
}

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${Number((bytes / 1000 ** power).toFixed(1))} ${["B", "kB", "MB", "GB"][power]}`;
}

export function sourceName({ archiveDigest, reference }) {
  return archiveDigest ? archiveDigest.slice(0, "sha256:".length + 8) : reference.replace(/\p{C}/gu, "\ufffd");
}
