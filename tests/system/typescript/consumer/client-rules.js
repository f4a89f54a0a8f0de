// Runs the cases in tests/unit/client/client_rules.json, and prints what each step gave, in the form of `expect`.

import { readFileSync } from "node:fs";
import { fromJson, toJson } from "@bufbuild/protobuf";
import { AppEventSchema, DeploymentEventSchema, DeploymentSchema, StateChangeSchema, Timeline } from "shiponce-client";

for (const { log, afterSequence, steps } of JSON.parse(readFileSync(process.argv[2], "utf8"))) {
  const schema = log === "app" ? AppEventSchema : DeploymentEventSchema;
  const timeline = new Timeline(afterSequence);
  const results = steps.map(({ events = [], snapshot, lines }) => {
    if (snapshot) timeline.observe(fromJson(DeploymentSchema, snapshot));
    for (let sequence = lines?.from; sequence <= lines?.to; sequence++) events.push({ sequence, logLine: {} });
    const due = timeline.apply(events.map((event) => fromJson(schema, event))).map(({ sequence }) => Number(sequence));
    const { applied, hasGap, ended, state } = timeline;
    return { due, applied: Number(applied), hasGap, ended, state: toJson(StateChangeSchema, state) };
  });
  console.log(JSON.stringify(results));
}
