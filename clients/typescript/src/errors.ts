// What the client throws, and the one place where a Connect error becomes that.

import { BinaryReader } from "@bufbuild/protobuf/wire";
import { Code, ConnectError } from "@connectrpc/connect";
import type { DnsRecord } from "./gen/shiponce/v1/domains_pb.js";
import { DomainNotVerifiedSchema, DomainTakenSchema } from "./gen/shiponce/v1/errors_pb.js";

/** The status of a failed call, by its name in the Connect protocol. */
export type ErrorCode =
  | "aborted"
  | "already_exists"
  | "failed_precondition"
  | "internal"
  | "invalid_argument"
  | "not_found"
  | "out_of_range"
  | "permission_denied"
  | "resource_exhausted"
  | "unauthenticated"
  | "unavailable"
  | "unimplemented";

/** A call failed. Decide by `code` and `reason`. The message says what to do, and may quote text from the server. */
export class ShiponceError extends Error {
  override readonly name = "ShiponceError";
  readonly code: ErrorCode;
  /** A more exact cause, such as "SLUG_TAKEN", "LOG_EXPIRED" or "PROXY_REFUSED". It may be empty. */
  readonly reason: string;
  /** For "invalid_argument", the field to correct, as the protos spell it. It may be empty. */
  readonly field: string;
  /** Set for a call that starts a deployment: repeat the call with this id, and it cannot deploy twice. */
  requestId = "";

  constructor(code: ErrorCode, message: string, more: { reason?: string; field?: string; cause?: unknown } = {}) {
    super(message, { cause: more.cause });
    this.code = code;
    this.reason = more.reason ?? "";
    this.field = more.field ?? "";
  }
}

/** Another project has this custom domain. */
export class DomainTakenError extends ShiponceError {
  constructor(
    readonly host: string,
    cause: ConnectError,
  ) {
    super("already_exists", cause.rawMessage, { reason: "DOMAIN_TAKEN", cause });
  }
}

/** The caller has yet to prove that it controls this custom domain. Create `record`, and then add the domain again. */
export class DomainNotVerifiedError extends ShiponceError {
  constructor(
    readonly host: string,
    readonly record: DnsRecord,
    cause: ConnectError,
  ) {
    super("failed_precondition", cause.rawMessage, { reason: "DOMAIN_NOT_VERIFIED", cause });
  }
}

// Any other code is how Connect reports a connection that failed, was cut or timed out.
const CODES = new Map<Code, ErrorCode>([
  [Code.Aborted, "aborted"],
  [Code.AlreadyExists, "already_exists"],
  [Code.FailedPrecondition, "failed_precondition"],
  [Code.InvalidArgument, "invalid_argument"],
  [Code.NotFound, "not_found"],
  [Code.OutOfRange, "out_of_range"],
  [Code.PermissionDenied, "permission_denied"],
  [Code.ResourceExhausted, "resource_exhausted"],
  [Code.Unauthenticated, "unauthenticated"],
  [Code.Unimplemented, "unimplemented"],
]);

/** Translates what a Connect transport threw. */
export function translate(thrown: unknown): ShiponceError {
  const cause = ConnectError.from(thrown);
  if (cause.cause instanceof ShiponceError) return cause.cause;

  const [taken] = cause.findDetails(DomainTakenSchema);
  if (taken) return new DomainTakenError(taken.host, cause);
  const [unverified] = cause.findDetails(DomainNotVerifiedSchema);
  if (unverified?.record) return new DomainNotVerifiedError(unverified.host, unverified.record, cause);

  const reason = text(firstField(detailBytes(cause, "google.rpc.ErrorInfo")));
  const field = text(firstField(firstField(detailBytes(cause, "google.rpc.BadRequest"))));
  if (cause.code === Code.InvalidArgument && !reason && cause.rawMessage.startsWith("protocol error")) {
    // This is Connect's own report of a stream that was closed in the middle of a message.
    return new ShiponceError("unavailable", cause.rawMessage, { cause });
  }
  const code = reason === "INTERNAL_ERROR" ? "internal" : (CODES.get(cause.code) ?? "unavailable");
  return new ShiponceError(code, cause.rawMessage, { reason, field, cause });
}

function detailBytes(error: ConnectError, type: string): Uint8Array | undefined {
  for (const detail of error.details) {
    if ("type" in detail && detail.type === type) return detail.value;
  }
  return undefined;
}

/** Field 1 of an encoded message. Nothing else is needed from Google's two detail types, so they are not generated. */
function firstField(message: Uint8Array | undefined): Uint8Array | undefined {
  const reader = new BinaryReader(message ?? new Uint8Array());
  while (reader.pos < reader.len) {
    const [number, wireType] = reader.tag();
    if (number === 1) return reader.bytes();
    reader.skip(wireType);
  }
  return undefined;
}

function text(bytes: Uint8Array | undefined): string {
  return bytes ? new TextDecoder().decode(bytes) : "";
}
