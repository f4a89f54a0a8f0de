// Signs the user out of every tab, and drops their pending work, so that it never runs under the next user's sign-in.

import { sentChanges } from "./changes/changes.js";
import { forgetIntents } from "./publishing/publisher.js";
import { signOut } from "./session/sign-in.js";

// Other tabs see the token go, but that also happens when it expires, and then their work must stay.
const otherTabs = new BroadcastChannel("shiponce.sign-out");
otherTabs.onmessage = forgetWork;

function forgetWork(): void {
  forgetIntents();
  sentChanges.set(new Map());
}

export function signOutOfAllTabs(): void {
  otherTabs.postMessage(null);
  forgetWork();
  signOut();
}
