// Classifies what a call threw.

import { type ErrorCode, ShiponceError } from "shiponce-client";

export const asError = (thrown: unknown): Error => (thrown instanceof Error ? thrown : new Error(String(thrown)));

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is ShiponceError {
  return error instanceof ShiponceError && codes.includes(error.code);
}

/** The client has retried for as long as it does, and the service still does not answer. */
export const isOutage = (error: unknown): boolean => hasCode(error, "unavailable");

/** Whether the call may have taken effect although it failed. */
export const isOutcomeUnknown = (error: unknown): boolean => hasCode(error, "unavailable", "internal");

/** The text to show. The client's own words for an outage advise a programmer, so they are replaced. */
export function messageOf(error: unknown): string {
  if (isOutage(error)) return "shiponce did not answer. Check your connection, and that it is running.";
  const { message } = asError(error);
  const advice = "Ask whoever runs it to read its log.";
  return hasCode(error, "internal") && !message.includes(advice) ? `${message} ${advice}` : message;
}

/** For `.catch`: turns NOT_FOUND into undefined. */
export function ignoreNotFound(error: unknown): undefined {
  if (!hasCode(error, "not_found")) throw error;
}
