// The JSON API. A failure is an `ApiError` whose message can be shown as it is.
import { parseAnswer, stringify } from "./json.js";
import { queryString } from "./routes.js";
import { isToken, me, token } from "./session.js";

const PATIENCE_MS = 60_000;
const EXPIRED = "Your session has expired. Sign in again.";

/** `expired` means that the proxy in front of the console no longer knows the person. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
    this.expired = message === EXPIRED;
  }
}

/** A proxy asks for a sign-in by a redirect, a refusal or a page of its own, or by no longer naming the person. */
function asksToSignIn({ type, status, ok, headers }, secret) {
  if (headers.has("Outlast-Console")) return status === 401 && !secret && me.signed_in_by === "proxy";
  return type === "opaqueredirect" || status === 401 || status === 403 || (ok && /html/.test(headers.get("Content-Type")));
}

function unanswered(body) {
  return new ApiError(0, body ? "The console did not answer, so this may not have been sent. Try again." : "The console is not answering.");
}

async function send(path, { query, body, secret = token(), signal = AbortSignal.timeout(PATIENCE_MS) }) {
  const headers = secret ? { Authorization: `Bearer ${secret}` } : {};
  if (path !== "me") headers["Outlast-User"] = encodeURIComponent(me.name);
  const posted = body && { method: "POST", body: stringify(body), headers: { ...headers, "Content-Type": "application/json" } };
  const response = await fetch(`api/${path}${queryString(query)}`, { headers, signal, redirect: "manual", ...posted }).catch(() => {
    throw unanswered(body);
  });
  if (asksToSignIn(response, secret)) throw new ApiError(401, EXPIRED);
  if (response.ok) return response;
  if (response.status > 500 && !response.headers.has("Outlast-Console")) throw unanswered(body);
  if (response.status === 401 && path !== "me") dispatchEvent(new CustomEvent("refused", { detail: secret }));
  const problem = await response.json().catch(() => ({}));
  if (response.status === 412) dispatchEvent(new CustomEvent("renamed", { detail: problem.error }));
  throw new ApiError(response.status, problem.error ?? `The console answered with status ${response.status}.`);
}

const read = async (response) => parseAnswer(await response.text());

/** Whether the console knows this token. Asking leaves the token that the browser keeps as it is. */
export async function accepts(secret) {
  try {
    return isToken(secret) && (await send("me", { secret }).then(read)).signed_in_by === "token";
  } catch (error) {
    if (error.status === 401 && !error.expired) return false;
    throw error;
  }
}

export const get = (path, query, unwanted) => send(path, { query, signal: unwanted && AbortSignal.any([unwanted, AbortSignal.timeout(PATIENCE_MS)]) }).then(read);
export const post = (path, body, query) => send(path, { body, query }).then(read);
export const requestPath = (id) => `requests/${encodeURIComponent(id)}`;

/** Server-sent events, a batch at a time. `EventSource` cannot send a bearer header. */
async function* events(path, query, signal) {
  const reader = (await send(path, { query, signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data:")).map((line) => parseAnswer(line.slice(5)));
  }
}

/** One run's routes. The id goes in the query, since a browser resolves one such as ".." in a path. */
export const runApi = (id) => ({
  get: (part = "", query = {}) => get(`runs/-${part}`, { id, ...query }),
  post: (part, body = {}) => post(`runs/-${part}`, body, { id }),
  events: (after, signal) => events("runs/-/events", { id, after }, signal),
});
