// The state machine of the publish forms: each way in which a user's work was once lost, and then every short run.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  afterReload,
  type Answer,
  type Event,
  type Files,
  type Intent,
  next,
  type Progress,
  requestIdOf,
  type State,
  type UserEvent,
  workOf,
} from "../src/publishing/intent.js";
import { anotherSlug, isSlug, slugFor, suggestedName } from "../src/publishing/names.js";

const MINE: Files = { id: "mine", name: "shop", summary: "1 file" };
const OTHERS: Files = { id: "others", name: "blog", summary: "2 files" };
const SOURCE = { archiveDigest: "sha256:mine" };

const choose = (files: Files): UserEvent => ({ type: "choose", files });
const press = (files = MINE, mustBeNew = false, isPreview = false): UserEvent => ({
  type: "press",
  request: { id: `press-${files.id}`, projectId: files.name, files, isPreview, noCache: false },
  mustBeNew,
});
const UPLOADED: Answer = { type: "uploaded", source: SOURCE };
const ACCEPTED: Answer = { type: "answered", deploymentId: "own", sameInputs: true, isShared: false };
const BLOCKED: Answer = { type: "answered", deploymentId: "theirs", sameInputs: false, isShared: true };
const TRY_AGAIN: UserEvent = { type: "tryAgain" };
const checked = (exists: boolean): Answer => ({ type: "checked", exists, hasCutOffStep: false });
const failed = (isOutcomeUnknown: boolean): Answer => ({ type: "callFailed", message: "no", isOutcomeUnknown });
const observed = (progress: Progress): Answer => ({ type: "observed", deploymentId: "own", progress });

const USER_EVENTS: UserEvent[] = [
  choose(MINE),
  choose(OTHERS),
  press(MINE, true),
  press(OTHERS),
  TRY_AGAIN,
  { type: "removeFiles" },
  { type: "agreeToReplace" },
  { type: "useSlug", slug: "shop-2" },
  { type: "discard" },
];
const PROGRESS: Progress[] = [
  { status: "running" },
  { status: "succeeded" },
  { status: "cancelled" },
  { status: "failed", mayRetry: true },
  { status: "failed", mayRetry: false },
  { status: "replaced", isFinal: false, operation: "publish", wasForced: false },
  { status: "replaced", isFinal: true, operation: "rollback", wasForced: true },
];
// What the work of each phase can report.
const ANSWERS: Record<string, Answer[]> = {
  checking: [checked(true), checked(false), failed(false)],
  uploading: [UPLOADED, failed(false)],
  sending: [ACCEPTED, BLOCKED, failed(true), failed(false), { type: "slugRefused", slug: "shop", message: "taken" }],
  accepted: PROGRESS.map(observed),
};

function apply(state: State, step: UserEvent | Answer): State {
  const isUsers = USER_EVENTS.some(({ type }) => type === step.type);
  return next(
    state,
    isUsers ? (step as Event) : { type: "answer", work: workOf(state.intent) ?? "", answer: step as Answer },
  );
}

const run = (...steps: (UserEvent | Answer)[]) => steps.reduce(apply, {});
const intentAfter = (...steps: (UserEvent | Answer)[]) => run(choose(MINE), ...steps).intent as Intent;

test("other files that are chosen during the upload change only the next press", () => {
  const { chosen, intent } = run(choose(MINE), press(), choose(OTHERS), press(OTHERS), UPLOADED);
  assert.deepEqual([intent?.request.projectId, intent?.source, chosen], ["shop", SOURCE, OTHERS]);
});

test("a new app that someone else makes during the upload is not replaced unasked", () => {
  const steps = [press(MINE, true), checked(false), UPLOADED, checked(true)];
  assert.equal(intentAfter(...steps).phase.name, "exists");
  assert.equal(intentAfter(...steps, { type: "agreeToReplace" }).phase.name, "sending");
});

test("trying again sends the same files, under the same request id only if the outcome was unknown", () => {
  const firstId = requestIdOf(intentAfter(press(), UPLOADED));
  const endings = [[BLOCKED], [failed(false)], [ACCEPTED, observed({ status: "cancelled" })], [failed(true)]];
  const retries = endings.map((ending) => intentAfter(press(), UPLOADED, ...ending, TRY_AGAIN));
  for (const { phase, source } of retries) assert.deepEqual([phase.name, source], ["sending", SOURCE]);
  assert.deepEqual(
    retries.map((retry) => requestIdOf(retry) === firstId),
    [false, false, false, true],
  );
});

test("removing the files ends their upload, and its late answer starts nothing", () => {
  const uploading = run(choose(MINE), press());
  const late: Event = { type: "answer", work: workOf(uploading.intent) ?? "", answer: UPLOADED };
  const removed = apply(uploading, { type: "removeFiles" });
  assert.deepEqual(next(removed, late), {});
  const pressedAgain = apply(removed, press(OTHERS));
  assert.equal(next(pressedAgain, late), pressedAgain);
});

test("a release step that was cut off cannot be tried again", () => {
  const intent = intentAfter(press(), UPLOADED, ACCEPTED, observed({ status: "failed", mayRetry: false }));
  assert.equal(apply({ intent }, TRY_AGAIN).intent, intent);
});

test("a reload repeats a request under its id, and says so if it lost the files", () => {
  const sending = intentAfter(press(), UPLOADED);
  const { chosen, intent } = afterReload(sending);
  assert.deepEqual([chosen?.source, intent], [SOURCE, sending]);
  assert.match(chosen?.summary ?? "", /As uploaded before the reload/);
  assert.equal(afterReload(intentAfter(press())).intent?.phase.name, "filesLost");
});

test("a new app is checked again after an interruption, and keeps its request id", () => {
  const sending = intentAfter(press(MINE, true), checked(false), UPLOADED, checked(false));
  const resumed = next({ intent: sending }, { type: "interrupted" }).intent as Intent;
  assert.deepEqual([resumed.phase.name, requestIdOf(resumed)], ["checking", requestIdOf(sending)]);
});

test("the files stay chosen after their preview succeeds, but not after their publish", () => {
  const succeed = [UPLOADED, ACCEPTED, observed({ status: "succeeded" })];
  assert.deepEqual(run(choose(MINE), press(MINE, false, true), ...succeed), { chosen: MINE });
  assert.deepEqual(run(choose(MINE), press(), ...succeed), {});
});

test("in every run of up to nine steps, only the user or its own success changes or ends an intent", () => {
  let states = new Map<string, State>([["", {}]]);
  const phases = new Set<string>();
  for (let depth = 0; depth < 9; depth++) {
    const reached = new Map<string, State>();
    for (const before of states.values()) {
      const answers = workOf(before.intent) ? (ANSWERS[before.intent?.phase.name ?? ""] ?? []) : [];
      for (const step of [...USER_EVENTS, ...answers]) {
        const after = apply(before, step);
        checkStep(before, step, after, answers.includes(step as Answer));
        phases.add(after.intent?.phase.name ?? "none");
        reached.set(JSON.stringify(after), after);
      }
    }
    states = reached;
  }
  assert.equal(phases.size, 9, "Every phase but filesLost is reached, and so is having no intent.");
});

function checkStep(before: State, step: UserEvent | Answer, after: State, isAnswer: boolean): void {
  const story = JSON.stringify({ before, step, after });
  const isOwnSuccess = step.type === "observed" && step.progress.status === "succeeded";
  const mayEnd = isOwnSuccess || ["press", "discard", "removeFiles"].includes(step.type);
  if (!mayEnd) assert.deepEqual(after.intent?.request, before.intent?.request, story);
  if (!mayEnd && before.intent?.source) assert.deepEqual(after.intent?.source, before.intent.source, story);
  if (isAnswer && !isOwnSuccess) assert.deepEqual(after.chosen, before.chosen, story);
  if (before.intent?.phase.name === "sending" && !isAnswer) assert.deepEqual(after.intent, before.intent, story);

  const startsSending = after.intent?.phase.name === "sending" && before.intent?.phase.name !== "sending";
  if (startsSending && after.intent?.mustBeNew) assert.deepEqual(step, checked(false), story);
  if (startsSending && isAnswer) assert.ok(["checked", "uploaded"].includes(step.type), story);
}

test("the names that are suggested and offered are valid", () => {
  const suggested = ["My Shop.tar.gz", "Café Straße", "dist", "Build.zip", "日本 shop", "a".repeat(64)].map(
    suggestedName,
  );
  assert.deepEqual(suggested, ["my-shop", "cafe-strasse", "", "", "", ""]);
  assert.deepEqual(["www", "shop-2"].map(anotherSlug), ["www-2", "shop-3"]);
  for (const name of ["日本", "--", `${"a".repeat(62)} b`, `${"a".repeat(60)}-bc`]) {
    assert.ok(isSlug(slugFor(name)) && isSlug(anotherSlug(slugFor(name))), name);
  }
});
