// Exports and imports the folder of an app that outlives its releases.

import { useCallback, useState } from "preact/hooks";
import type { CallOptions, DataFolder } from "shiponce-client";
import { sendChange } from "../changes/changes.js";
import type { Overview } from "../following/overview.js";
import { size } from "../format.js";
import { useQuery } from "../query.js";
import { saveFile } from "../save-file.js";
import { useSession } from "../session/session.js";
import { Button, Notice, RelativeTime } from "../widgets/basics.js";
import { ask } from "../widgets/dialog.js";
import { FileButton, useAction } from "../widgets/forms.js";
import { Loaded, Panel, Rows } from "../widgets/section.js";

export function Data({ overview: { projectId, app } }: { overview: Overview }) {
  const { client } = useSession();
  const load = useCallback((options: CallOptions) => client.getData(projectId, options), [client, projectId]);
  const query = useQuery(load, 5000);

  async function importArchive(file: File) {
    const present = query.value?.current;
    const text = (
      <>
        <p>
          All that the app has stored{present && ` (${size(present.sizeBytes)})`} is replaced by the contents of{" "}
          {file.name}, and its server is restarted.
        </p>
        <p>A rollback does not undo this. Export the data first if you may need it.</p>
      </>
    );
    const question = { title: "Replace the app's data?", text, action: "Replace the data", isDestructive: true };
    if (!(await ask({ ...question, mustType: projectId }))) return;
    await sendChange(client, projectId, {
      noun: "import",
      isDestructive: true,
      done: `The data was replaced by that of ${file.name}.`,
      send: (client, options) => client.importData(projectId, file, options),
    });
  }

  return (
    <>
      <Panel
        title="Data"
        about={
          <>
            The folder that <code>data</code> names in shiponce.toml outlives publishes and rollbacks. An export pauses
            the app while the data is copied.
          </>
        }
      >
        <Loaded query={query}>
          {({ current, deleted }) => (
            <Rows none="This app has no data.">
              {[current, deleted].flatMap((folder) =>
                folder ? (
                  <Row key={folder === deleted} projectId={projectId} folder={folder} isDeleted={folder === deleted} />
                ) : (
                  []
                ),
              )}
            </Rows>
          )}
        </Loaded>
      </Panel>
      {app && (
        <Panel
          title="Import"
          about="Replaces the app's data with an archive from an export."
          isDestructive
          actions={
            <FileButton
              label="Choose an export"
              accept=".gz,.tgz"
              onFiles={([file]) => file && void importArchive(file)}
            />
          }
        />
      )}
    </>
  );
}

function Row({ projectId, folder, isDeleted }: { projectId: string; folder: DataFolder; isDeleted: boolean }) {
  const { client } = useSession();
  const { run, isBusy, problem } = useAction();
  const [received, setReceived] = useState(0);

  // Nothing is saved until the stream has ended well, so that part of an archive is never taken for a backup.
  async function exportArchive() {
    const parts = [];
    setReceived(0);
    for await (const chunk of client.exportData(projectId, { deleted: isDeleted })) {
      // A browser may keep a Blob on disk, which it does not do with an array.
      parts.push(new Blob([chunk]));
      setReceived((bytes) => bytes + chunk.length);
    }
    const day = new Date().toISOString().slice(0, 10);
    saveFile(
      `${projectId}-${isDeleted ? "deleted-" : ""}data-${day}.tar.gz`,
      new Blob(parts, { type: "application/gzip" }),
    );
  }

  return (
    <li>
      <div class="summary">
        <strong>{isDeleted ? "The deleted app's data" : "The app's data"}</strong>
        <span class="muted">
          {size(folder.sizeBytes)}
          {folder.eraseTime && (
            <>
              {" "}
              · to be erased <RelativeTime time={folder.eraseTime} />
            </>
          )}
        </span>
      </div>
      <Button small icon="download" aria-disabled={isBusy} onClick={() => run(exportArchive)}>
        {isBusy ? `Exporting… ${size(received)}` : "Export"}
      </Button>
      {problem && <Notice tone="bad" title="Nothing was saved" text={problem} />}
    </li>
  );
}
