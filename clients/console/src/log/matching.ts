// Finds the text that a filter matches, and the lines that look like errors.

// A filter of one letter could otherwise make thousands of elements for one long line.
const MAX_HIGHLIGHTS_PER_LINE = 200;

/** Matches the text literally and in any letter case. There is no pattern for an empty filter. */
export function filterPattern(filter: string): RegExp | undefined {
  return filter ? new RegExp(`(${filter.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "iu") : undefined;
}

/** Cuts a line into parts, of which the second, the fourth and so on are matches. */
export function splitAtMatches(line: string, pattern: RegExp | undefined): string[] {
  if (!pattern) return [line];
  const parts = line.split(pattern);
  const rest = parts.splice(2 * MAX_HIGHLIGHTS_PER_LINE).join("");
  return [...parts, rest];
}

// The word must stand alone, so that "http-errors", "app/error.tsx" and "0 failed" do not count.
const ERROR_WORD = /(?<![\w./@-]|\b(?:0|no) )(?:error|fatal|panic|failed)(?![\w/@-]|\.\w)/i;
const ERROR_PHRASE = /[a-z](?:Error|Exception)(?::| \[)|\bERR[!_]|^Traceback \(|: (?:command )?not found$/;
const WARNING = /^\W*(?:npm )?warn/i;

/** A guess from the line's words, because a build does not say which of its lines are errors. */
export function looksLikeError(line: string): boolean {
  return (ERROR_WORD.test(line) || ERROR_PHRASE.test(line)) && !WARNING.test(line);
}
