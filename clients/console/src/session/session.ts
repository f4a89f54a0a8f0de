// A signed-in credential, with the client that uses it.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { Client, type ClientOptions, ShiponceError } from "shiponce-client";
import { type Caller, may, type Right } from "./permissions.js";

export interface Session {
  client: Client;
  caller: Caller;
  may: (right: Right) => boolean;
  /** The options of `client`, for making another that differs from it. */
  clientOptions: ClientOptions;
}

/** `onRefused` is called when the service no longer accepts the token, whichever call finds that out. */
export function createSession(token: string, caller: Caller, onRefused: () => void): Session {
  const options = (): ClientOptions => {
    let isFirstUse = true;
    // A client asks for its token a second time only after the service has refused it.
    const getToken = () => {
      if (!isFirstUse) {
        onRefused();
        throw new ShiponceError("unauthenticated", "Your sign-in had ended.");
      }
      isFirstUse = false;
      return token;
    };
    return { baseUrl: location.origin, token: getToken, reconnectSeconds: Infinity };
  };
  return {
    client: new Client(options()),
    caller,
    may: (right) => may(caller, right),
    get clientOptions() {
      return options();
    },
  };
}

export const SessionContext = createContext<Session | undefined>(undefined);

export function useSession(): Session {
  const session = useContext(SessionContext);
  if (!session) throw new Error("This component can only be shown to a user who is signed in.");
  return session;
}
