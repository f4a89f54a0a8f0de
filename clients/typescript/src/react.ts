"use client";

import { useEffect, useMemo, useSyncExternalStore } from "react";
import { type ButtonState, messageOf } from "./button-state.js";
import { Button, type ButtonOptions } from "./button.js";

export type { PublishStatus } from "./button-state.js";
export type UsePublishOptions = ButtonOptions;

export interface UsePublishResult extends ButtonState {
  /** Publishes the source. It does nothing while `busy`, and never throws: a failure is in `status` and `error`. */
  publish: () => void;
  /** True from a press until its deployment has ended. */
  busy: boolean;
  /** A sentence in English that says what is happening or has happened. It may be empty. */
  message: string;
}

/** The state and the action of a Publish button. The options may be a new object at every render. */
export function usePublish(options: UsePublishOptions): UsePublishResult {
  // eslint-disable-next-line react-hooks/exhaustive-deps -- The other options reach the button through `configure`.
  const button = useMemo(() => new Button(options), [options.baseUrl, options.projectId]);
  useEffect(() => button.configure(options));
  const state = useSyncExternalStore(button.subscribe, button.getState, button.getState);
  return { ...state, publish: button.press, busy: state.status === "publishing", message: messageOf(state) };
}
