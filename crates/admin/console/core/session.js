// Who is using the console, and what they may do on the cluster.

import { request } from "./http.js";
import { forget, query } from "./query.js";

/** @import { Query } from "./query.js" */

/** @type {() => Query<Api.Session>} */
export const session = () => query("session", { everyMs: 10_000 });

/** While it is not known, the node is asked and may refuse. @param {string} operation */
export const mayOnCluster = (operation) => session().data?.on_cluster.includes(operation) ?? true;

/** The user of the last drawing, unless they have logged out. @type {string | null} */
let user = null;
let hasEnded = false;

/** Drops what one user was shown once another has taken their place. Says whether a session has ended by itself. */
export function followUser() {
  const now = session().data;
  if (!now) return false;
  if (user !== null && user !== now.user) {
    hasEnded = now.needs_login;
    forget();
  }
  user = now.user;
  return (hasEnded &&= now.needs_login);
}

export async function logOut() {
  await request("DELETE", "session");
  user = null;
  forget();
}
