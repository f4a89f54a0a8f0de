export { Client } from "./client.js";
export type { ChangeOptions, PublishOptions, PublishSource, UnaryMethod, WatchOptions } from "./client.js";
export type { ClientOptions } from "./connection.js";
export { type ErrorCode, ShiponceError } from "./errors.js";
export type { FollowOptions, Update } from "./following.js";
export type { Outcome, Result } from "./results.js";
export type { CallOptions } from "./retrying.js";
export { isTerminal, Timeline } from "./timeline.js";
export type { Token } from "./tokens.js";
export type { Archive, UploadedSource } from "./uploading.js";

export * from "./gen/shiponce/v1/deployment_pb.js";
export * from "./gen/shiponce/v1/errors_pb.js";
export * from "./gen/shiponce/v1/publish_pb.js";
