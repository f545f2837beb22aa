// Follows each decision or signal that this tab sends until it is settled, on any page and across a reload.
import { get, post, requestPath, runApi } from "./api.js";
import { fill, h } from "./dom.js";
import { ago } from "./format.js";
import { checksum } from "./json.js";
import { button, note } from "./parts.js";
import { href } from "./routes.js";
import { me } from "./session.js";
import { prose, visible } from "./text.js";

const POLL_MS = 2000;
// By then, what was sent is either queued or on the record.
const LOST_MS = 30_000;

const key = () => `outlast.sent.${me.name}`;
const read = () => JSON.parse(sessionStorage.getItem(key()) ?? "[]");
const awaited = new Set();

function write(id, item) {
  sessionStorage.setItem(key(), JSON.stringify([...read().filter((each) => each.id !== id), ...(item ? [item] : [])]));
  draw();
}

function draw() {
  const notice = ({ id, what, link, lost }) =>
    note("bad", `${what} did not count`, prose(lost), h(".row", h("a", { href: link }, "Open it"), button("Dismiss", () => write(id), ".quiet")));
  fill(document.getElementById("notices"), read().filter((each) => each.lost).map(notice));
}

/** `send` gives `{queued}` while the outcome is open, and `{lost}` when there is a loss to announce. */
async function follow(details, send) {
  const item = { ...details, id: `${Date.now()}-${Math.random()}`, at: Date.now() };
  awaited.add(item.id);
  write(item.id, item);
  try {
    const { queued, lost } = await send();
    if (!queued) write(item.id, lost && { ...item, lost });
  } catch (error) {
    // Without a clear refusal, it may have been sent.
    if (error.status >= 400 && error.status < 500) write(item.id);
    throw error;
  } finally {
    awaited.delete(item.id);
  }
}

/** Tells one decision from another, as it is sent, refused or recorded. */
export const markOf = ({ decision, arguments: edit, text }) => checksum([decision === "edited" ? "approve" : decision, edit ?? null, text ?? null]);

const lastRefusal = ({ refused }) => refused.at(-1)?.seq ?? 0;

/** Gives the `Ack`. A refusal is announced unless `inView` says that the caller can still show it. */
export async function sendDecision(request, body, title, inView) {
  const { request_id: id } = request;
  const details = { request: id, mark: markOf(body), after: lastRefusal(request) };
  let ack;
  await follow({ ...details, what: `Your decision on “${title}”`, link: href("inbox", id) }, async () => {
    ack = await post(`${requestPath(id)}/decision`, body).catch((error) => {
      if (inView() || !(error.status >= 400 && error.status < 500)) throw error;
      return { reason: error.message };
    });
    return { queued: ack.queued, lost: !ack.accepted && !inView() && ack.reason };
  });
  return ack;
}

export function sendSignal(run, signal, body) {
  const { run_id: id, segment } = run.info;
  // A message reaches its run as a steer.
  const [sent, name] = signal === "messages" ? ["steer", "message"] : [signal, signal];
  const details = { run: id, signal: sent, segment, after: lastRefusal(run), what: `Your ${name}`, link: href("runs", id) };
  return follow(details, () => runApi(id).post(`/${signal}`, body).then(() => ({ queued: true })));
}

/** These give why it did not count, "" if it did, and null while that is not known. */
function decisionLost(item, { decided, decided_display: display, approved_by: approvers = [] }) {
  const counted = [...(approvers.includes(me.name) ? [{ decision: "approve" }, { decision: "retry" }] : []), ...(decided?.by === me.name ? [decided] : [])];
  if (counted.some((each) => markOf(each) === item.mark)) return "";
  return decided ? `Something else came first. The request was ${display.word}${decided.by ? ` by ${decided.by}` : ""}.` : null;
}

function signalLost(item, { info }, refusal) {
  if (item.signal === "resume") return info.segment > item.segment ? "" : null;
  return refusal ? null : "";
}

async function settle(item) {
  const now = await (item.request ? get(requestPath(item.request)) : runApi(item.run).get());
  const same = (each) => each.signal === (item.signal ?? "decide") && (each.by === me.name || each.signal === "resume");
  if (!now.queued || now.queued.some(same)) return;
  const refusal = now.refused.findLast((each) => each.seq > item.after && same(each) && (!item.request || markOf(each) === item.mark));
  const overdue = Date.now() - item.at > LOST_MS ? "It is not queued, and it changed nothing. If a worker refused it, the run's timeline says why." : null;
  const lost = (item.request ? decisionLost : signalLost)(item, now, refusal) ?? refusal?.reason ?? overdue;
  if (lost !== null) write(item.id, lost && { ...item, lost });
}

/** Runs until `signal` aborts. */
export async function watchSent(signal) {
  signal.addEventListener("abort", () => fill(document.getElementById("notices")));
  draw();
  while (!signal.aborted) {
    const open = read().filter((each) => !each.lost && !awaited.has(each.id));
    // The page's own polling reports an outage.
    await Promise.all(open.map((item) => settle(item).catch((error) => error.status === 404 && write(item.id))));
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/** A decision or a signal, and its sender. */
export const sentInWords = ({ signal, decision, arguments: edit, by }) =>
  visible(`“${decision ?? signal}”${edit ? " with edited arguments" : ""}${by ? `, from ${by}` : ""}`);

export function queuedNote(queued, details = () => null) {
  const rows = queued?.map((each) => [h("p", sentInWords(each), ", sent ", ago(each.at)), details(each)]);
  const order = h("p.small.muted", "Nothing has changed yet. These count in this order, before anything that is sent now.");
  return rows?.length > 0 && note("warn", "Queued for a worker", h(".stack.tight", rows, order));
}
