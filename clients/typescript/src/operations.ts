// Tells the operations that change which release is live from those that leave it alone.

import { Operation } from "./gen/shiponce/v1/deployment_pb.js";

const CHANGES_LIVE_RELEASE = new Set([
  // A server that does not name an event's operation is older than previews, domains and data.
  Operation.UNSPECIFIED,
  Operation.PUBLISH,
  Operation.PROMOTE,
  Operation.ROLLBACK,
  Operation.RENAME,
  Operation.DELETE,
  Operation.SUSPEND,
  Operation.RESUME,
]);

/**
 * Whether a success of this operation makes its `url` the app's own, or takes the app offline if that is empty.
 *
 * It is false for a preview, a change of domains, an import of data, and any operation that is newer than this client.
 */
export function changesLiveRelease(operation: Operation): boolean {
  return CHANGES_LIVE_RELEASE.has(operation);
}
