// Stands in for a Publish button's handler: publishes an archive, and prints what it would send to the page.

import { readFile } from "node:fs/promises";
import { Client, DeploymentState, ShiponceError } from "shiponce-client";

const [projectId, archive, slug] = process.argv.slice(2);
const { SHIPONCE_URL: baseUrl = "http://127.0.0.1:7410", SHIPONCE_TOKEN: token } = process.env;
if (!projectId || !archive || !token) {
  console.error("Usage: SHIPONCE_TOKEN=... node dist/main.js PROJECT ARCHIVE [SLUG]");
  process.exit(2);
}

const send = (message: object) => console.log(JSON.stringify(message));

try {
  const client = new Client({ baseUrl, token });
  // `defaultSlug` names a new app, and leaves a renamed one as it is. Here the project's id must be a valid slug.
  const options = { slug, defaultSlug: projectId, requestedBy: "backend" };
  const result = await client.publish(projectId, await readFile(archive), options);
  send({ deploymentId: result.deploymentId, started: result.started, sameInputs: result.sameInputs });

  // Whether or not this call started it, there is one deployment to follow.
  const { succeeded, sameInputs, deployment } = await client.follow(result, {
    onUpdate({ events }) {
      for (const { kind } of events) {
        if (kind.case === "logLine") send({ line: kind.value.text });
        if (kind.case === "stateChange") send({ state: DeploymentState[kind.value.state] });
      }
    },
  });
  if (succeeded) send({ url: deployment.url });
  else if (!sameInputs) send({ problem: "Another change ran instead of yours. Publish yours again." });
  else send({ problem: deployment.failure?.message ?? "It was cancelled." });
  process.exitCode = succeeded ? 0 : 1;
} catch (error) {
  if (!(error instanceof ShiponceError)) send({ problem: String(error) });
  else if (error.reason === "SLUG_TAKEN") send({ slugTaken: slug ?? projectId });
  else send({ problem: `${error.code}: ${error.message}` });
  process.exitCode = 1;
}
