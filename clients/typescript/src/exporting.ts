// Downloads an app's data.

import type { Connection } from "./connection.js";
import { ShiponceError } from "./errors.js";
import type { ExportDataResponse } from "./gen/shiponce/v1/data_pb.js";
import type { CallOptions } from "./retrying.js";
import { type OpenStream, readStream } from "./streams.js";

export interface ExportOptions extends CallOptions {
  /** Exports what the project's last delete left, even if the project has been made again. */
  deleted?: boolean;
}

/**
 * Yields the bytes of a .tar.gz. It retries only until the first of them has come, because a second export would copy
 * the data at another moment, and so could not continue the first.
 */
export async function* exportData(
  connection: Connection,
  projectId: string,
  options: ExportOptions,
): AsyncGenerator<Uint8Array<ArrayBuffer>, void> {
  const open: OpenStream<ExportDataResponse> = (call) =>
    connection.stub.exportData({ projectId, deleted: options.deleted }, call);
  const { chunks, first } = await connection.retry(async (headers) => {
    const chunks = withoutKeepAlives(readStream(open, headers, connection.silenceSeconds, options.signal));
    return { chunks, first: await chunks.next() };
  }, options);

  try {
    if (!first.done) yield first.value;
    yield* chunks;
  } catch (error) {
    options.signal?.throwIfAborted();
    if (!(error instanceof ShiponceError)) throw error;
    const message = `The export was cut off, so discard what came and export again. ${error.message}`;
    throw new ShiponceError(error.code, message, { reason: error.reason, cause: error });
  } finally {
    await chunks.return();
  }
}

async function* withoutKeepAlives(
  responses: AsyncIterable<ExportDataResponse>,
): AsyncGenerator<Uint8Array<ArrayBuffer>, void> {
  for await (const { chunk } of responses) if (chunk.length > 0) yield chunk as Uint8Array<ArrayBuffer>;
}
