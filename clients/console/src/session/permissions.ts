// What each credential may do. The Publish service enforces this; the console only hides what would be refused.

import { type GetCallerResponse, KeyScope } from "shiponce-client";

export type Scope = "watch" | "read" | "preview" | "publish" | "manage" | "service";

/** The signed-in credential. `projectId` and `tenant` are both empty if it reaches all apps. */
export interface Caller {
  scope: Scope;
  projectId: string;
  tenant: string;
}

const SCOPES_BY_RIGHT = {
  /** Upload, and create, cancel and remove previews. */
  preview: ["preview", "publish", "manage", "service"],
  /** Publish, promote, cancel and roll back. */
  publish: ["publish", "manage", "service"],
  /** Change variables, the slug and domains, and export and import data. */
  manage: ["manage", "service"],
  audit: ["read", "manage", "service"],
  /** Keys, delete, suspend and freeze. */
  operate: ["service"],
} satisfies Record<string, Scope[]>;

export type Right = keyof typeof SCOPES_BY_RIGHT;

const SCOPES = new Map<KeyScope, Scope>([
  [KeyScope.UNSPECIFIED, "service"],
  [KeyScope.READ, "read"],
  [KeyScope.PREVIEW, "preview"],
  [KeyScope.PUBLISH, "publish"],
  [KeyScope.MANAGE, "manage"],
]);

/** A scope that a newer service has added is treated as the narrowest. */
export const scopeName = (scope: KeyScope): Scope => SCOPES.get(scope) ?? "watch";

export function callerFrom({ scope, projectId, tenant }: GetCallerResponse): Caller {
  return { scope: scopeName(scope), projectId, tenant };
}

export function may({ scope }: Caller, right: Right): boolean {
  return (SCOPES_BY_RIGHT[right] as Scope[]).includes(scope);
}

/** Whether signing in as `offered` takes nothing away from someone who is signed in as `current`. */
export function losesNothing(current: Caller, offered: Caller): boolean {
  if (offered.scope === "service") return true;
  const rights = Object.keys(SCOPES_BY_RIGHT) as Right[];
  const hasSameReach = offered.projectId === current.projectId && offered.tenant === current.tenant;
  return hasSameReach && rights.every((right) => may(offered, right) || !may(current, right));
}

/** Such as "All projects" or "shop · can publish". */
export function describeCaller({ scope, projectId, tenant }: Caller): string {
  const reach = projectId || tenant || "All projects";
  return scope === "service" ? reach : `${reach} · can ${scope}`;
}
