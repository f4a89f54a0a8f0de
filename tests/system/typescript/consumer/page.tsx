// A Publish button whose options come from the test, through `window.show`.

import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { usePublish, type UsePublishOptions } from "shiponce-client/react";

function PublishButton(options: UsePublishOptions) {
  const { publish, busy, status, message, url, lines } = usePublish(options);
  return (
    <>
      <button onClick={publish} aria-busy={busy}>
        Publish
      </button>
      <p role="status" data-status={status}>
        {message}
      </p>
      {url && <a href={url}>{url}</a>}
      <pre>{lines.join("\n")}</pre>
    </>
  );
}

const root = createRoot(document.querySelector("main") as HTMLElement);
const show = (options?: UsePublishOptions) =>
  root.render(<StrictMode>{options && <PublishButton {...options} />}</StrictMode>);
Object.assign(window, { show });
