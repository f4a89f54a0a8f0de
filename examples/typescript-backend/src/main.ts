// Stands in for a Publish button's handler: publishes an archive, and prints what it would send to the page.

import { ConnectError } from "@connectrpc/connect";
import { DeploymentState } from "./gen/shiponce/v1/deployment_pb.js";
import { SlugTakenSchema } from "./gen/shiponce/v1/errors_pb.js";
import { connect, publish, watch } from "./shiponce.js";

const [projectId, archive, slug = projectId] = process.argv.slice(2);
const { SHIPONCE_URL: url = "http://127.0.0.1:7411", SHIPONCE_TOKEN: token } = process.env;
if (!projectId || !archive || !token) {
  console.error("Usage: SHIPONCE_TOKEN=... node dist/main.js PROJECT ARCHIVE [SLUG]");
  process.exit(2);
}

const send = (message: object) => console.log(JSON.stringify(message));

try {
  const client = connect(url, token);
  const result = await publish(client, projectId, slug, archive);
  send(result);
  const end = await watch(client, result.deploymentId, ({ kind }) => {
    if (kind.case === "logLine") send({ line: kind.value.text });
    if (kind.case === "stateChange") send({ state: DeploymentState[kind.value.state] });
  });
  const live = end.state === DeploymentState.SUCCEEDED && result.sameInputs;
  if (live) send({ url: end.url });
  else if (!result.sameInputs) send({ problem: "Another change was published first. Publish yours again." });
  else if (end.replacedBy) send({ problem: `Deployment ${end.replacedBy} replaced it. Follow that one.` });
  else send({ problem: end.failure?.message ?? "It was cancelled." });
  process.exitCode = live ? 0 : 1;
} catch (error) {
  const failed = ConnectError.from(error);
  const [taken] = failed.findDetails(SlugTakenSchema);
  send(taken ? { slugTaken: taken.slug } : { problem: failed.message });
  process.exitCode = 1;
}
