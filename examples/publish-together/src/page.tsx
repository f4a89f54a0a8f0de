// The editor's page. Its button zips the files in the browser, and knows nothing of the backend's labels.

import { strToU8, zipSync } from "fflate";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { usePublish, type UsePublishOptions } from "shiponce-client/react";

function PublishButton(options: UsePublishOptions) {
  const { publish, busy, message, url, lines } = usePublish(options);
  return (
    <>
      <button onClick={publish} disabled={busy}>
        Publish
      </button>
      <p role="status">{message}</p>
      {url && <a href={url}>{url}</a>}
      <pre>{lines.join("\n")}</pre>
    </>
  );
}

async function callBackend(method: string, path: string): Promise<string> {
  const response = await fetch(path, { method });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

async function zipOfFiles(): Promise<Uint8Array> {
  const files: Record<string, string> = JSON.parse(await callBackend("GET", "/files"));
  return zipSync(Object.fromEntries(Object.entries(files).map(([name, text]) => [name, strToU8(text)])));
}

const main = document.querySelector("main") as HTMLElement;
createRoot(main).render(
  <StrictMode>
    <PublishButton
      baseUrl={main.dataset.baseUrl as string}
      token={() => callBackend("POST", "/token")}
      projectId="shop"
      defaultSlug="shop"
      source={zipOfFiles}
    />
  </StrictMode>,
);
