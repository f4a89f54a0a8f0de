// Shows a log of any length.

import "./log.css";

import type { ComponentChildren } from "preact";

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

export function LogViewer({ name, lines, emptyMessage, tabs }: LogViewerProps) {
  return (
    <div class="logs">
      <div class="log-bar">{tabs}</div>
      <div class="log">
        <div class="scroller" role="group" aria-label={name} tabIndex={0}>
          {lines.slice(-150).map((line, index) => (
            <div key={index} class="line">
              {line}
            </div>
          ))}
        </div>
        {!lines.length && <p class="log-note">{emptyMessage}</p>}
      </div>
    </div>
  );
}
