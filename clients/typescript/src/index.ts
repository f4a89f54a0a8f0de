export { Client, newRequestId } from "./client.js";
export type {
  ChangeOptions,
  OperatorOptions,
  PublishOptions,
  PublishSource,
  RollbackOptions,
  UnaryMethod,
  WatchOptions,
} from "./client.js";
export type { ClientOptions } from "./connection.js";
export { DomainNotVerifiedError, DomainTakenError, type ErrorCode, ShiponceError } from "./errors.js";
export type { ExportOptions } from "./exporting.js";
export { type FollowOptions, haveSameFiles, type Update } from "./following.js";
export { changesLiveRelease } from "./operations.js";
export type { Outcome, PromoteResult, Result, RollbackResult } from "./results.js";
export type { CallOptions } from "./retrying.js";
export { isTerminal, Timeline } from "./timeline.js";
export type { Token } from "./tokens.js";
export type { Archive, UploadedSource } from "./uploading.js";

export * from "./gen/shiponce/v1/audit_pb.js";
export * from "./gen/shiponce/v1/data_pb.js";
export * from "./gen/shiponce/v1/deployment_pb.js";
export * from "./gen/shiponce/v1/domains_pb.js";
export * from "./gen/shiponce/v1/errors_pb.js";
export * from "./gen/shiponce/v1/keys_pb.js";
export * from "./gen/shiponce/v1/maintenance_pb.js";
export * from "./gen/shiponce/v1/previews_pb.js";
export * from "./gen/shiponce/v1/publish_pb.js";
export * from "./gen/shiponce/v1/tenants_pb.js";
