import assert from "node:assert/strict";
import { test } from "node:test";
import { filterPattern, looksLikeError, splitAtMatches } from "../src/log/matching.js";
import { LINE_PX, Rows } from "../src/log/rows.js";

test("a filter is literal, ignores case, and loses no text of a line", () => {
  assert.deepEqual(splitAtMatches("a [É.*] b [é.*]", filterPattern("[é.*]")), ["a ", "[É.*]", " b ", "[é.*]", "", ""]);
  const parts = splitAtMatches("ab".repeat(5000), filterPattern("a"));
  assert.equal(parts.join(""), "ab".repeat(5000));
  assert.ok(parts.length < 500);
});

test("errors are told from lines that only mention one", () => {
  const errors = [
    "npm error code ELIFECYCLE",
    "npm ERR! missing script",
    "TypeError: x is not a function",
    "src/a.ts(1,7): error TS2322: Type 'string' is not assignable",
    "Failed to compile.",
    "The build failed.",
    "Traceback (most recent call last):",
    "sh: 1: vite: not found",
    " ERR_PNPM_NO_SCRIPT  Missing script: build",
  ];
  const others = [
    "+ http-errors@2.0.0",
    "dist/error.js 2 kB",
    "○ /_error",
    "Setting up libgpg-error0",
    "12 passed, 0 failed",
    "Found 0 errors",
    "npm warn deprecated a@1: throws an error on Node 8",
  ];
  assert.deepEqual([...errors, ...others].filter(looksLikeError), errors);
});

test("rows follow the lines, the filter, the width and the measured heights", () => {
  const rows = new Rows();
  const tops = () => Array.from({ length: rows.count + 1 }, (_, row) => rows.top(row) / LINE_PX);
  rows.setLines(["one", "", "x".repeat(25)]);
  rows.setColumns(10);
  assert.deepEqual(tops(), [0, 1, 2, 5]);
  assert.deepEqual(
    [-5, 19, 20, 99, 500].map((y) => rows.rowAt(y)),
    [0, 0, 1, 2, 2],
  );
  assert.equal(rows.correct(new Map([[0, 2 * LINE_PX]])), true);
  assert.equal(rows.correct(new Map([[0, 2 * LINE_PX]])), false);
  assert.deepEqual(tops(), [0, 2, 3, 6]);

  rows.setFilter("O");
  rows.setLines([...rows.lines, "error", "three", "no more"]);
  assert.deepEqual([tops(), rows.firstError], [[0, 2, 3, 4], 3]);
  assert.equal(rows.text({ lineIndex: 0, offset: 1 }, { lineIndex: 5, offset: 2 }), "ne\nerror\nno");
  rows.setLines(["other"]);
  assert.deepEqual([tops(), rows.firstError], [[0, 1], undefined]);
});

test("a log that is higher than a browser can scroll loses its first rows, and a filter still finds them", () => {
  const rows = new Rows();
  rows.setLines(["first", ...Array<string>(900_000).fill("x")]);
  assert.deepEqual([rows.count, rows.dropped, rows.lineIndex(0)], [800_000, 100_001, 100_001]);
  rows.setFilter("first");
  assert.deepEqual([rows.count, rows.dropped, rows.lineIndex(0)], [1, 0, 0]);
});
