// The token, and who the server takes its holder for.
import { rewrite } from "./routes.js";

const KEY = "outlast.token";

export const me = {};
export const canAct = () => me.role === "approver";
export const isLimited = () => Object.keys(me.labels).length > 0;
export const mayRun = (agent) => me.agents?.includes(agent) ?? true;
export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
export const isToken = (secret) => /^[ -~]+$/.test(secret);

/** Forgets this token alone, since the tab and the device may keep different ones. Unset: both. */
export function forgetToken(secret) {
  for (const storage of [sessionStorage, localStorage]) if (secret === undefined || storage.getItem(KEY) === secret) storage.removeItem(KEY);
}

/** It lasts as long as the tab, unless it is `kept`. */
export const keepToken = (secret, kept = false) => (kept ? localStorage : sessionStorage).setItem(KEY, secret);

/** Takes the token out of `#token=…` or `#/inbox?token=…`, and gives it. Null if there is none, and "" if it is mangled. */
export function takeToken() {
  const found = location.hash.match(/[#?&]token=([^&]*)/);
  if (!found) return null;
  rewrite(location.hash.startsWith("#/") ? location.hash.replace(/token=[^&]*&?/, "").replace(/[?&]$/, "") : "#/inbox");
  try {
    return decodeURIComponent(found[1]);
  } catch {
    return "";
  }
}
