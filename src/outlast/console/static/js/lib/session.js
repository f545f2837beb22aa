// The token, and who the server takes its holder for.
import { rewrite } from "./routes.js";

const KEY = "outlast.token";

export const me = {};
export const canAct = () => me.role === "approver";
export const isLimited = () => Object.keys(me.labels).length > 0;
export const mayRun = (agent) => me.agents?.includes(agent) ?? true;
export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function forgetToken() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

/** It lasts as long as the tab, unless it is `kept`. */
export function keepToken(secret, kept = false) {
  if (!/^[ -~]+$/.test(secret)) throw new Error("A token has only printable ASCII characters. Copy it again.");
  (kept ? localStorage : sessionStorage).setItem(KEY, secret);
}

/** Takes the token out of `#token=…` or `#/inbox?token=…`. Says whether there was one. */
export function takeToken() {
  const found = location.hash.match(/[#?&]token=([^&]*)/);
  if (!found) return false;
  rewrite(location.hash.startsWith("#/") ? location.hash.replace(/token=[^&]*&?/, "").replace(/[?&]$/, "") : "#/inbox");
  try {
    keepToken(decodeURIComponent(found[1]));
  } catch {
    // A mangled link leads to the sign-in form.
    forgetToken();
  }
  return true;
}
