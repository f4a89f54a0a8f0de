// The client's methods.

import { create, type MessageInitShape, type MessageShape, toBinary } from "@bufbuild/protobuf";
import { ConnectError } from "@connectrpc/connect";
import { type ClientOptions, Connection, type Stub } from "./connection.js";
import { ShiponceError } from "./errors.js";
import { exportData, type ExportOptions } from "./exporting.js";
import { follow, type FollowOptions } from "./following.js";
import type { GetDataResponse } from "./gen/shiponce/v1/data_pb.js";
import type { Deployment, DeploymentEvent, SourceSchema } from "./gen/shiponce/v1/deployment_pb.js";
import type { Domain } from "./gen/shiponce/v1/domains_pb.js";
import { PublishInProgressSchema } from "./gen/shiponce/v1/errors_pb.js";
import type { GetCallerResponse } from "./gen/shiponce/v1/keys_pb.js";
import type { Preview } from "./gen/shiponce/v1/previews_pb.js";
import { type App, type AppEvent, ConflictPolicy, PublishService } from "./gen/shiponce/v1/publish_pb.js";
import type { Outcome, PromoteResult, Result, RollbackResult } from "./results.js";
import type { CallOptions } from "./retrying.js";
import { Timeline } from "./timeline.js";
import { type Archive, isArchive, upload, type UploadedSource } from "./uploading.js";
import { watchApp, watchDeployment } from "./watching.js";

/** What to publish: an archive, one that is uploaded already, or anything that the back end understands. */
export type PublishSource = Archive | UploadedSource | { reference: string };

export interface ChangeOptions extends CallOptions {
  /** Makes a repeat of this call safe, even from another process. By default, each call gets a new one. */
  requestId?: string;
  /** Free text that says who is asking, such as "button". */
  requestedBy?: string;
}

export interface PublishOptions extends ChangeOptions {
  /** Sets the name in the app's URL. Leave it out to keep the current name. */
  slug?: string;
  /** Used only if the app has no slug yet, so it never undoes a rename. */
  defaultSlug?: string;
  /** Replaces the app's labels, and `{}` clears them. Leave it out to keep them. */
  labels?: Record<string, string>;
  /** Builds with nothing from the app's earlier builds, and stops serving their files. */
  noCache?: boolean;
  /** What to do while another deployment of the app runs. The default is "reject". */
  onConflict?: "reject" | "queue" | "replace";
}

export interface OperatorOptions extends ChangeOptions {
  /** Why, for the audit log. The reason for a suspension is also shown to the app's own callers. */
  reason?: string;
}

export interface RollbackOptions extends OperatorOptions {
  deploymentId?: string;
  /** Runs the release with the app's variables as they are now, instead of those that it had. */
  currentVariables?: boolean;
  /** Cancels whatever builds or waits, instead of giving way to it. */
  force?: boolean;
}

export interface WatchOptions extends CallOptions {
  /** The last sequence that the caller has applied. The default, 0, replays the log from its start. */
  afterSequence?: bigint | number;
}

type Methods = typeof PublishService.method;
/** The RPCs that have one request and one response, such as "getApp". */
export type UnaryMethod = { [M in keyof Methods]: Methods[M]["methodKind"] extends "unary" ? M : never }[keyof Methods];
type RequestOf<M extends UnaryMethod> = MessageInitShape<Methods[M]["input"]>;
type ResponseOf<M extends UnaryMethod> = MessageShape<Methods[M]["output"]>;

const CONFLICT_POLICIES = new Map([
  ["reject", ConflictPolicy.REJECT],
  ["queue", ConflictPolicy.QUEUE],
  ["replace", ConflictPolicy.REPLACE],
]);

/** Calls shiponce at its console's address. It holds no connection of its own, so there is nothing to close. */
export class Client {
  readonly #connection: Connection;

  constructor(options: ClientOptions) {
    this.#connection = new Connection(options);
  }

  /** Stores a .tar.gz or .zip, and returns the source to publish. */
  upload(archive: Archive, options: CallOptions = {}): Promise<UploadedSource> {
    return upload(this.#connection, archive, options);
  }

  /** Starts a deployment, or finds the one that is running. Pass the result to `follow` to wait for its end. */
  async publish(projectId: string, source: PublishSource, options: PublishOptions = {}): Promise<Result> {
    const { slug, defaultSlug, labels, noCache } = options;
    const request = await this.#publishRequest(projectId, source, options);
    if (noCache) return this.#publishWithoutCache({ ...request, keepLabels: !labels }, options);
    const method = labels ? "publish" : "publishKeepingLabels";
    try {
      return await this.#start(method, request, options);
    } catch (error) {
      if (!(error instanceof ShiponceError)) throw error;
      if (error.code === "unimplemented" && !labels) {
        const message = `Nothing was published, because the server cannot keep an app's labels. Pass \`labels\`, or upgrade it.`;
        throw new ShiponceError("unimplemented", `${message} ${error.message}`, { cause: error });
      }
      // An older service ignores default_slug, so it reports a missing slug for a new app. The default is then sent as
      // `slug`. If an earlier call did that already, the service reports a reused request id, and the same fallback
      // makes this call match that one.
      if (slug || !defaultSlug || !["slug", "request_id"].includes(error.field)) throw error;
      return await this.#start(method, { ...request, slug: defaultSlug }, options);
    }
  }

  /** Like `publish`, but serves the build at an address of its own, and leaves the live app alone. */
  async preview(projectId: string, source: PublishSource, options: PublishOptions = {}): Promise<Result> {
    const request = await this.#publishRequest(projectId, source, options);
    const { labels, noCache } = options;
    const result = await this.#start("createPreview", { ...request, keepLabels: !labels, noCache }, options);
    return { ...result, askedForPreview: true };
  }

  /** The previews that are being served, newest first. */
  async listPreviews(projectId: string, options: CallOptions = {}): Promise<Preview[]> {
    return (await this.call("listPreviews", { projectId }, options)).previews;
  }

  /** Makes a preview live, without building. `previewId` is the id of the deployment that made it. */
  async promote(projectId: string, previewId: string, options: ChangeOptions = {}): Promise<PromoteResult> {
    const { result, response } = await this.#request("promotePreview", { projectId, previewId }, options);
    return {
      ...result,
      changedVariables: response?.changedVariables ?? [],
      publishedSince: !!response?.publishedSince,
    };
  }

  /** Takes a preview offline. A release that was promoted from it is not affected. */
  removePreview(projectId: string, previewId: string, options: ChangeOptions = {}): Promise<Result> {
    return this.#start("removePreview", { projectId, previewId }, options);
  }

  /** Serves a retained release again, without building: that of `deploymentId`, or else the one before the live one. */
  async rollback(projectId: string, options: RollbackOptions = {}): Promise<RollbackResult> {
    const { deploymentId, reason, force, currentVariables } = options;
    const unforced = currentVariables ? "rollbackAppWithCurrentVariables" : "rollbackApp";
    const request = { projectId, deploymentId, reason, currentVariables: force && currentVariables };
    const { result, response } = await this.#request(force ? "forceRollbackApp" : unforced, request, options);
    return { ...result, changedVariables: response?.changedVariables ?? [] };
  }

  /** Moves the live release to another slug. */
  rename(projectId: string, slug: string, options: ChangeOptions = {}): Promise<Result> {
    return this.#start("renameApp", { projectId, slug }, options);
  }

  /** Takes the app offline, and removes its slug, variables, previews, domains and, after a time, its data. */
  delete(projectId: string, options: OperatorOptions = {}): Promise<Result> {
    return this.#start("deleteApp", { projectId, reason: options.reason }, options);
  }

  /** Like `delete`, but also ends the project's keys, and erases its data, logs, history and sources at once. */
  purge(projectId: string, options: OperatorOptions = {}): Promise<Result> {
    return this.#start("purgeApp", { projectId, reason: options.reason }, options);
  }

  /** Takes the app offline until `resume`, and keeps its slug and releases. */
  suspend(projectId: string, options: OperatorOptions = {}): Promise<Result> {
    return this.#start("suspendApp", { projectId, reason: options.reason }, options);
  }

  /** Ends a suspension, and serves the live release again. */
  resume(projectId: string, options: OperatorOptions = {}): Promise<Result> {
    return this.#start("resumeApp", { projectId, reason: options.reason }, options);
  }

  /** Refuses later publishes, previews and promotes until `unfreeze`. The app stays online. */
  async freeze(projectId: string, options: CallOptions & { reason?: string } = {}): Promise<App> {
    return (await this.call("freezeApp", { projectId, reason: options.reason }, options)).app as App;
  }

  /** Allows publishes again. */
  async unfreeze(projectId: string, options: CallOptions & { reason?: string } = {}): Promise<App> {
    return (await this.call("unfreezeApp", { projectId, reason: options.reason }, options)).app as App;
  }

  /** Serves the app at a custom domain too. It may throw a `DomainNotVerifiedError` or a `DomainTakenError`. */
  addDomain(projectId: string, host: string, options: ChangeOptions = {}): Promise<Result> {
    return this.#start("addDomain", { projectId, host }, options);
  }

  /** The app's custom domains, each with the DNS records that it still needs and the state of its certificate. */
  async listDomains(projectId: string, options: CallOptions = {}): Promise<Domain[]> {
    return (await this.call("listDomains", { projectId }, options)).domains;
  }

  /** Stops serving a custom domain. There is nothing to follow, and so no result, if it was never verified. */
  async removeDomain(projectId: string, host: string, options: ChangeOptions = {}): Promise<Result | undefined> {
    const result = await this.#start("removeDomain", { projectId, host }, options);
    return result.deploymentId ? result : undefined;
  }

  /** Says whether the project has data, and whether a delete has left some. */
  getData(projectId: string, options: CallOptions = {}): Promise<GetDataResponse> {
    return this.call("getData", { projectId }, options);
  }

  /** Yields the bytes of a .tar.gz of the app's data. The archive is whole only if the iteration ends without an error. */
  exportData(projectId: string, options: ExportOptions = {}): AsyncGenerator<Uint8Array<ArrayBuffer>, void> {
    return exportData(this.#connection, projectId, options);
  }

  /** Replaces the app's data with that in an archive from `exportData`, and restarts its server. */
  async importData(projectId: string, archive: Archive | UploadedSource, options: ChangeOptions = {}): Promise<Result> {
    return this.#start("importData", { projectId, source: await this.#source(archive, options) }, options);
  }

  /** Says what this client's credential allows. */
  getCaller(options: CallOptions = {}): Promise<GetCallerResponse> {
    return this.call("getCaller", {}, options);
  }

  /** Waits for a deployment to end, given a result or a deployment id. If it is replaced, waits for that one too. */
  follow(target: Result | string, options: FollowOptions = {}): Promise<Outcome> {
    return follow(this.#connection, target, options);
  }

  /** Yields one deployment's events, each once and in order, up to the terminal one. */
  async *watch(deploymentId: string, options: WatchOptions = {}): AsyncGenerator<DeploymentEvent, void> {
    const timeline = new Timeline(options.afterSequence);
    for await (const events of watchDeployment(this.#connection, deploymentId, timeline, options)) yield* events;
  }

  /** Yields every state change of an app's deployments, whoever started them, and never ends. */
  async *watchApp(projectId: string, options: WatchOptions = {}): AsyncGenerator<AppEvent, void> {
    const timeline = new Timeline<AppEvent>(options.afterSequence);
    for await (const events of watchApp(this.#connection, projectId, timeline, options)) yield* events;
  }

  /**
   * Calls any RPC that does not stream, with retries: `call("getApp", { projectId })`.
   *
   * Every RPC is safe to repeat, because it only reads, is idempotent, or has a request id, which is filled in here.
   * The exception is `createKey`, whose repeat may leave a key that nobody has the secret of.
   */
  async call<M extends UnaryMethod>(name: M, request: RequestOf<M>, options: CallOptions = {}): Promise<ResponseOf<M>> {
    const message = checkedRequest(name, request);
    const requestId = "requestId" in message ? (message.requestId ||= newRequestId()) : "";
    const method = this.#connection.stub[name] as (request: unknown) => ReturnType<Stub[UnaryMethod]>;
    try {
      return (await this.#connection.unary<unknown, unknown>(method, message, options)) as ResponseOf<M>;
    } catch (error) {
      if (error instanceof ShiponceError) error.requestId = requestId;
      throw error;
    }
  }

  async #publishWithoutCache(request: RequestOf<"publishWithoutCache">, options: ChangeOptions): Promise<Result> {
    try {
      return await this.#start("publishWithoutCache", request, options);
    } catch (error) {
      if (!(error instanceof ShiponceError && error.code === "unimplemented")) throw error;
      const message = "Nothing was published, because the server is too old for `noCache`. Leave it out, or upgrade.";
      throw new ShiponceError("unimplemented", `${message} ${error.message}`, { cause: error });
    }
  }

  async #publishRequest(projectId: string, source: PublishSource, options: PublishOptions) {
    const { slug, defaultSlug, labels } = options;
    const onConflict = CONFLICT_POLICIES.get(options.onConflict ?? "reject");
    if (!onConflict) {
      const message = 'onConflict must be "reject", "queue" or "replace".';
      throw new ShiponceError("invalid_argument", message, { field: "on_conflict" });
    }
    return { projectId, slug, defaultSlug, labels, onConflict, source: await this.#source(source, options) };
  }

  async #start<M extends UnaryMethod>(name: M, request: RequestOf<M>, options: ChangeOptions): Promise<Result> {
    return (await this.#request(name, request, options)).result;
  }

  /** Asks for a deployment. There is no response if another deployment is running. */
  async #request<M extends UnaryMethod>(
    name: M,
    request: RequestOf<M>,
    options: ChangeOptions,
  ): Promise<{ result: Result; response?: ResponseOf<M> }> {
    const { requestId, requestedBy } = options;
    const keepsLabels = name === "publishKeepingLabels" || ("keepLabels" in request && !!request.keepLabels);
    const named = { namedSlug: "slug" in request && !!request.slug, namedLabels: !keepsLabels };
    try {
      const response = await this.call(name, { ...request, requestId, requestedBy }, options);
      const { deployment, joined = false } = response as { deployment?: Deployment; joined?: boolean };
      const deploymentId = deployment?.id ?? "";
      return { result: { started: true, deploymentId, sameInputs: true, joined, ...named }, response };
    } catch (error) {
      const cause = error instanceof ShiponceError ? error.cause : undefined;
      const [running] = cause instanceof ConnectError ? cause.findDetails(PublishInProgressSchema) : [];
      if (!running) throw error;
      const { deploymentId, sameInputs } = running;
      return { result: { started: false, deploymentId, sameInputs, joined: false, ...named } };
    }
  }

  async #source(source: PublishSource, options: CallOptions): Promise<MessageInitShape<typeof SourceSchema>> {
    // Spreading bytes would make one property of each.
    const fields = isArchive(source) ? {} : { ...source };
    const { reference, archiveDigest } = fields as { reference?: string; archiveDigest?: string };
    if (reference !== undefined && archiveDigest !== undefined) {
      const message = "The source has both archiveDigest and reference. Give one.";
      throw new ShiponceError("invalid_argument", message, { field: "source" });
    }
    if (reference !== undefined) return { kind: { case: "reference", value: reference } };
    const value = archiveDigest ?? (await this.upload(source as Archive, options)).archiveDigest;
    return { kind: { case: "archiveDigest", value } };
  }
}

/** Encodes the request once, because Connect would report a value of the wrong type as it does a broken connection. */
function checkedRequest(name: UnaryMethod, request: object) {
  if (PublishService.method[name]?.methodKind !== "unary") {
    const advice = 'Name an RPC that does not stream, in camelCase, such as "getApp".';
    throw new ShiponceError("invalid_argument", `There is no method ${JSON.stringify(name)} to call. ${advice}`);
  }
  const schema = PublishService.method[name].input;
  try {
    // `create` returns its argument if that is a message already. The copy keeps a request id out of the caller's object.
    const message = { ...create(schema, request) };
    toBinary(schema, message);
    return message;
  } catch (cause) {
    throw new ShiponceError("invalid_argument", `The request is not a ${schema.name}: ${String(cause)}`, { cause });
  }
}

/** A random id for `requestId`. `crypto.randomUUID` is missing from pages that are served over plain HTTP. */
export function newRequestId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
