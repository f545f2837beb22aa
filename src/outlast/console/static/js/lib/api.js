// The JSON API. A failure is an `ApiError` whose message can be shown as it is.
import { parseAnswer, stringify } from "./json.js";
import { queryString } from "./routes.js";
import { me, token } from "./session.js";

const PATIENCE_MS = 60_000;

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function send(path, { query, body, signal = AbortSignal.timeout(PATIENCE_MS) }) {
  const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
  if (path !== "me") headers["Outlast-User"] = encodeURIComponent(me.name);
  const posted = body && { method: "POST", body: stringify(body), headers: { ...headers, "Content-Type": "application/json" } };
  const response = await fetch(`api/${path}${queryString(query)}`, { headers, signal, ...posted }).catch(() => {
    throw new ApiError(0, body ? "The console did not answer, so this may not have been sent. Try again." : "The console is not answering.");
  });
  if (response.ok) return response;
  if (response.status === 401 && path !== "me") dispatchEvent(new Event("signedout"));
  const problem = await response.json().catch(() => ({}));
  if (response.status === 412) dispatchEvent(new CustomEvent("renamed", { detail: problem.error }));
  throw new ApiError(response.status, problem.error ?? `The console answered with status ${response.status}.`);
}

const read = async (response) => parseAnswer(await response.text());

export const get = (path, query) => send(path, { query }).then(read);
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
