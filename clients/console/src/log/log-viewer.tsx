// Shows a log of any length, with the controls that filter, wrap, copy and download it.

import "./log.css";

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../errors.js";
import { count } from "../format.js";
import { saveFile } from "../save-file.js";
import { Store, useStore } from "../store.js";
import { Button } from "../widgets/basics.js";
import { Icon, type IconName } from "../widgets/icons.js";
import { LogScroller, type LogStatus } from "./scroller.js";

export interface LogViewerProps {
  /** The log's accessible name, such as "Deployment log". */
  name: string;
  /** Safe to show as text. A deployment's lines only grow. An app's output is replaced whole every few seconds. */
  lines: readonly string[];
  /** What to say while there are no lines. */
  emptyMessage: string;
  /** The name of the downloaded file. */
  fileName: string;
  /** Resolves to all lines so far, including those that are still loading. Without it, `lines` is whole. */
  wholeLog?: () => Promise<readonly string[]>;
  /** The address of a line, counting from 1. Without it, lines have no links. */
  lineAddress?: (lineNumber: number) => string;
  /** The line that the current address names. It may not have loaded yet. */
  linkedLine?: number;
  /** Shown at the start of the toolbar. */
  tabs: ComponentChildren;
}

const NO_LINES: LogStatus = { lineCount: 0, rowCount: 0, droppedRows: 0, hasError: false, isFollowing: true };

// The choice holds for every log that the user opens in this tab, until it is reloaded.
const wrapping = new Store(true);

export function LogViewer(props: LogViewerProps) {
  const { name, lines, emptyMessage, fileName, wholeLog, lineAddress, linkedLine, tabs } = props;
  const view = useRef<HTMLDivElement>(null);
  const scroller = useRef<LogScroller>(null);
  const [status, setStatus] = useState(NO_LINES);
  const [filter, setFilter] = useState("");
  const [message, setMessage] = useState("");
  const wraps = useStore(wrapping);

  useLayoutEffect(() => {
    const created = (scroller.current = view.current && new LogScroller(view.current, setStatus));
    return () => created?.close();
  }, []);
  useLayoutEffect(() => scroller.current?.setLines(lines, lineAddress), [lines, lineAddress]);
  useLayoutEffect(() => scroller.current?.setWrapping(wraps), [wraps]);
  useLayoutEffect(() => scroller.current?.mark(linkedLine ? linkedLine - 1 : undefined), [linkedLine]);

  function changeFilter(text: string) {
    setFilter(text);
    setMessage("");
    scroller.current?.setFilter(text);
  }

  function jumpToFirstError() {
    if (!scroller.current?.markFirstError()) changeFilter("");
  }

  /** Waits for the lines that are still loading, and then passes on the whole log, whatever the filter is. */
  async function withWholeLog(done: string, deliver: (text: string) => unknown) {
    setMessage("Loading the rest of the log…");
    try {
      const all = (await wholeLog?.()) ?? lines;
      await deliver(all.map((line) => `${line}\n`).join(""));
      setMessage(`${done} ${count(all.length, "line")}.`);
    } catch (error) {
      setMessage(`The log was not ${done.toLowerCase()}. ${messageOf(error)}`);
    }
  }

  const copy = () => withWholeLog("Copied", (text) => navigator.clipboard.writeText(text));
  const download = () =>
    withWholeLog("Downloaded", (text) => saveFile(fileName, new Blob([text], { type: "text/plain" })));

  return (
    <div class="logs">
      <div class="log-bar">
        {tabs}
        <div class="log-tools">
          <label class="log-filter">
            <Icon name="search" />
            <input
              type="search"
              placeholder="Filter lines"
              aria-label="Filter lines"
              autocapitalize="none"
              autocomplete="off"
              spellcheck={false}
              maxLength={1000}
              value={filter}
              onInput={(event) => changeFilter(event.currentTarget.value)}
            />
          </label>
          <Tool icon="wrap" label="Wrap lines" isPressed={wraps} onClick={() => wrapping.set(!wraps)} />
          {/* Browsers give the clipboard only to pages on HTTPS or localhost. */}
          {isSecureContext && <Tool icon="copy" label="Copy the log" onClick={() => void copy()} />}
          <Tool icon="download" label="Download" onClick={() => void download()} />
        </div>
      </div>
      <div class="log">
        <div ref={view} class="scroller" role="group" aria-label={name} tabIndex={0} />
        {!lines.length && <p class="log-note">{emptyMessage}</p>}
        {status.lineCount > 0 && !status.rowCount && <p class="log-note">No line matches the filter.</p>}
      </div>
      <div class="log-foot">
        <p>
          {/* The count is announced only for a filter, because otherwise it changes with every line of a build. */}
          {!filter && <span>{describeRows(status)}</span>}
          <span role="status">{filter && describeRows(status)}</span>
          <span role="status">{message}</span>
        </p>
        {!status.isFollowing && (
          <Button small kind="plain" icon="down" onClick={() => scroller.current?.follow()}>
            Jump to the end
          </Button>
        )}
        {status.hasError && (
          <Button small kind="plain" icon="warning" onClick={jumpToFirstError}>
            First error
          </Button>
        )}
      </div>
    </div>
  );
}

function Tool(props: { icon: IconName; label: string; isPressed?: boolean; onClick: () => void }) {
  const { icon, label, isPressed, onClick } = props;
  return (
    <Button kind="plain" icon={icon} aria-label={label} title={label} aria-pressed={isPressed} onClick={onClick} />
  );
}

function describeRows({ lineCount, rowCount, droppedRows }: LogStatus): string {
  const total = count(lineCount, "line");
  const matching = rowCount === lineCount ? total : `${rowCount.toLocaleString("en")} of ${total}`;
  if (!droppedRows) return matching;
  return `${matching}. There is no room for the first ${droppedRows.toLocaleString("en")}, so filter or download the log.`;
}
