// The buttons that both publish forms end with.

import { newRequestId } from "shiponce-client";
import { useSession } from "../session/session.js";
import { Button } from "../widgets/basics.js";
import type { Files, Request } from "./intent.js";

export function PublishButtons({ isBusy }: { isBusy: boolean }) {
  const mayPublish = useSession().may("publish");
  return (
    <>
      <label class="check">
        <input type="checkbox" name="noCache" />
        Build without the cache
      </label>
      <p class="hint when-checked">
        Once it is live, the files of earlier builds are no longer served to pages that are still open.
      </p>
      <div class="submit">
        {mayPublish && (
          <Button kind="primary" type="submit" value="publish" aria-disabled={isBusy}>
            Publish
          </Button>
        )}
        <Button kind={mayPublish ? undefined : "primary"} type="submit" value="preview" aria-disabled={isBusy}>
          Create preview
        </Button>
      </div>
    </>
  );
}

/** What a press of one of those buttons asks for. */
export function requestFrom(event: SubmitEvent, projectId: string, files: Files): Request {
  const button = event.submitter as HTMLButtonElement;
  const noCache = new FormData(event.target as HTMLFormElement).has("noCache");
  return { id: newRequestId(), projectId, files, isPreview: button.value === "preview", noCache };
}
