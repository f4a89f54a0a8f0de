// Runs the cases in tests/unit/client/client_rules.json, and prints what each step gave, in the form of `expect`.

import { readFileSync } from "node:fs";
import { fromJson, toBinary, toJson } from "@bufbuild/protobuf";
import { AppEventSchema, Client, DeploymentEventSchema, DeploymentSchema } from "shiponce-client";
import { GetDeploymentResponseSchema, StateChangeSchema, Timeline } from "shiponce-client";

for (const each of JSON.parse(readFileSync(process.argv[2], "utf8"))) {
  const results = each.rule === "outcome" ? await Promise.all(each.steps.map(runOutcomeStep)) : runTimeline(each);
  console.log(JSON.stringify(results));
}

/** Follows a result, with a `fetch` that answers with the step's deployments in turn. */
async function runOutcomeStep({ asked, sameInputs, first, last }) {
  if (!last) return {};
  const chain = first ? [first, last] : [last];
  const fetch = async () => {
    const response = fromJson(GetDeploymentResponseSchema, { deployment: chain.shift() });
    const headers = { "content-type": "application/proto" };
    return new Response(toBinary(GetDeploymentResponseSchema, response), { headers });
  };
  const askedForPreview = asked === "OPERATION_PREVIEW";
  const result = { deploymentId: "dep-1", sameInputs, namedSlug: true, namedLabels: true, askedForPreview };
  const outcome = await new Client({ baseUrl: "http://localhost", token: "any", fetch }).follow(
    asked ? result : "dep-1",
  );
  return { sameInputs: outcome.sameInputs, succeeded: outcome.succeeded };
}

function runTimeline({ log, afterSequence, steps }) {
  const schema = log === "app" ? AppEventSchema : DeploymentEventSchema;
  const timeline = new Timeline(afterSequence);
  return steps.map(({ events = [], snapshot, lines }) => {
    if (snapshot) timeline.observe(fromJson(DeploymentSchema, snapshot));
    for (let sequence = lines?.from; sequence <= lines?.to; sequence++) events.push({ sequence, logLine: {} });
    const due = timeline.apply(events.map((event) => fromJson(schema, event))).map(({ sequence }) => Number(sequence));
    const { applied, hasGap, ended, state } = timeline;
    return { due, applied: Number(applied), hasGap, ended, state: toJson(StateChangeSchema, state) };
  });
}
