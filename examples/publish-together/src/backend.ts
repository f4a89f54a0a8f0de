// A platform's backend. It serves the editor's page, gives that page a token, and publishes with its own tarball.

import { execFileSync } from "node:child_process";
import { readdir, readFile } from "node:fs/promises";
import { createServer, type ServerResponse } from "node:http";
import { Client, Scope } from "shiponce-client";

const { SHIPONCE_URL: baseUrl = "http://127.0.0.1:7410", SHIPONCE_TOKEN = "", PORT = "3000" } = process.env;
const { SITE: site = "site" } = process.env;
const projectId = "shop";
const client = new Client({ baseUrl, token: SHIPONCE_TOKEN });

const PAGE = `<!doctype html><title>Editor</title><main data-base-url="${baseUrl}"></main>
<script type="module" src="/page.js"></script>`;

/** Publishes with the labels that only the backend knows, and sends the build's log as it comes. */
async function publish(response: ServerResponse) {
  const tarball = execFileSync("tar", ["-czf", "-", "-C", site, "."], { maxBuffer: 100 << 20 });
  const labels = { team: "storefront", plan: "pro" };
  const result = await client.publish(projectId, tarball, { labels, defaultSlug: "shop", requestedBy: "backend" });
  response.write(`${result.started ? "Started" : "Following"} ${result.deploymentId}\n`);
  const outcome = await client.follow(result, {
    onUpdate({ events }) {
      for (const { kind } of events) if (kind.case === "logLine") response.write(`${kind.value.text}\n`);
    },
  });
  if (outcome.succeeded) return `Published at ${outcome.deployment.url}\n`;
  if (!outcome.sameInputs) return "Another change ran instead. Publish again.\n";
  return `${outcome.deployment.failure?.message ?? "It was cancelled."}\n`;
}

/** The text of each file, as an editor in the page would hold it. This example has only a flat folder of text. */
async function files() {
  const entries = (await readdir(site)).map(async (name) => [name, await readFile(`${site}/${name}`, "utf8")]);
  return JSON.stringify(Object.fromEntries(await Promise.all(entries)));
}

/** A real backend first checks that the signed-in user owns the project. */
async function token() {
  return (await client.call("createToken", { projectId, scope: Scope.PUBLISH })).token;
}

const routes = new Map<string, [contentType: string, (response: ServerResponse) => Promise<string | Buffer>]>([
  ["GET /", ["text/html", async () => PAGE]],
  ["GET /page.js", ["text/javascript", () => readFile(new URL("page.bundle.js", import.meta.url))]],
  ["GET /files", ["application/json", files]],
  ["POST /token", ["text/plain", token]],
  ["POST /publish", ["text/plain", publish]],
]);

createServer(async (request, response) => {
  const route = routes.get(`${request.method} ${request.url}`);
  if (!route) return response.writeHead(404).end();
  const [contentType, answer] = route;
  try {
    response.setHeader("content-type", contentType).end(await answer(response));
  } catch (error) {
    response.statusCode = 500;
    response.end(`${error}\n`);
  }
}).listen(Number(PORT), "127.0.0.1", () => console.log(`The editor is at http://127.0.0.1:${PORT}`));
