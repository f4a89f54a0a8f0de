// A release step that was cut off may have left a migration half done, so nothing runs it again with one click.

import { cutOffDeployment } from "../deployments/reading-history.js";
import type { Overview } from "../following/overview.js";
import { shortId } from "../format.js";
import { ask } from "../widgets/dialog.js";

export const CUT_OFF_ADVICE =
  "A release step was cut off, so a migration may be half done. Check the app's data before you publish or promote again.";

/** Resolves to whether a publish or promote may go ahead. It asks only if the last release step was cut off. */
export async function confirmDataIsChecked(overview: Overview): Promise<boolean> {
  const cutOff = cutOffDeployment(overview);
  if (!cutOff) return true;
  const text = `Deployment ${shortId(cutOff.id)} failed because a release step was cut off, so a migration may be half done. This runs a release step on the same data again.`;
  const question = { title: "Have you checked the data?", text, action: "I have checked it", isDestructive: true };
  return (await ask(question)) !== undefined;
}
