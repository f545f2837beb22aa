// A window on a run's entries, of bounded size however long the run is.
import { fill, h } from "../lib/dom.js";
import { clock, day, moment, number, words } from "../lib/format.js";
import { badge, button, loading, toast } from "../lib/parts.js";
import { href, rewrite } from "../lib/routes.js";
import { block, folded, visible } from "../lib/text.js";
import { explainTurns } from "./turns.js";

export const PAGE = 150;
const MOST = 3 * PAGE;
const OUTPUT_LINES = 20;

const body = ({ text, code }) => [text && folded(text), code && folded(code, block)];

/** The API words each entry, in its `display`. */
function entryRow(entry, api) {
  const { word, tone, headline, minor, run_id: other } = entry.display;
  async function showWhole() {
    const whole = await api.get(`/entries/${entry.seq}`);
    fill(details, body(whole.display));
    for (const more of details.querySelectorAll("button")) more.click();
  }
  const whole = entry.capped && h("div", button("Load the whole entry", () => showWhole().catch((error) => toast(error.message)), ".quiet.small"));
  const details = h(".body.stack.tight", body(entry.display), whole);
  return h(
    minor ? "li.minor" : "li",
    h("time", { datetime: entry.at, title: moment(entry.at) }, clock(entry.at)),
    badge(words(word), tone),
    h("p.muted", other ? h("a", { href: href("runs", other) }, visible(headline)) : visible(headline)),
    details.hasChildNodes() && details,
  );
}

/** `route` is the page's own. Its `turn`, if it has one, is where the timeline opens. */
export function timeline(api, route) {
  const guarded = (load) => () => load().catch((error) => toast(error.message));
  const earlier = button("Load earlier", guarded(loadEarlier));
  const later = button("Load later", guarded(loadLater));
  const jump = button("Jump to latest", guarded(() => goTo(null)), ".quiet");
  const turn = h("input", { type: "number", min: 1, required: true, placeholder: "Turn", "aria-label": "Go to turn" });
  const onsubmit = (event) => (event.preventDefault(), guarded(() => goTo(turn.valueAsNumber))());
  const seek = h("form.row.seek", { onsubmit, hidden: true }, turn, h("button", "Go"));
  const list = h("ol.timeline");
  const stream = h("p.prose");
  const writing = h("ol.timeline", { hidden: true }, h("li", h("time", "now"), badge("Writing", "info"), stream));
  const running = h("ol.timeline");
  const outputs = new Map();
  const waiting = loading();
  const log = h(".log", { tabindex: 0, role: "group", "aria-label": "Entries" }, waiting, earlier, list, running, writing, later);
  const detailed = h("input", { type: "checkbox", onchange: () => pinned(() => list.classList.toggle("detailed", detailed.checked)) });
  const head = h(".pad.log-head.row.spread", h("h2", "Timeline"), h(".row", jump, seek, h("label.row.muted", detailed, "Every entry")));
  let shown = [];
  let moves = 0;
  earlier.hidden = later.hidden = jump.hidden = true;

  function pinned(change) {
    const atEnd = later.hidden && log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    change();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }

  /** Keeps what is in view where it is, while rows come and go above it. */
  function anchored(change) {
    const top = log.getBoundingClientRect().top;
    const anchor = shown.find(({ row }) => row.offsetParent && row.getBoundingClientRect().bottom > top)?.row;
    const before = anchor?.getBoundingClientRect().top;
    change();
    if (anchor?.isConnected) log.scrollTop += anchor.getBoundingClientRect().top - before;
  }

  function add(entries, atStart = false) {
    const added = entries.map((entry) => ({ seq: entry.seq, turn: entry.turn, kind: entry.kind, row: entryRow(entry, api) }));
    explainTurns(api, added, (change) => pinned(() => anchored(change)));
    list[atStart ? "prepend" : "append"](...added.map(({ row }) => row));
    shown = atStart ? [...added, ...shown] : [...shown, ...added];
    const dropped = atStart ? shown.splice(MOST) : shown.splice(0, shown.length - MOST);
    for (const { row, heading, date } of dropped) [row, heading, date].forEach((node) => node?.remove());
    if (dropped.length) (atStart ? later : earlier).hidden = false;
    shown.forEach((item, index) => {
      const opens = item.turn > 0 && item.turn !== shown[index - 1]?.turn;
      if (opens && !item.heading) item.row.before((item.heading = h("li.turn", `Turn ${number(item.turn)}`)));
      if (!opens) item.heading = item.heading?.remove();
      item.day ??= day(item.row.querySelector("time").dateTime);
      if (item.day === shown[index - 1]?.day) item.date = item.date?.remove();
      else (item.heading ?? item.row).before((item.date ??= h("li.day", item.day)));
    });
    jump.hidden = later.hidden;
    log.classList.toggle("behind", !later.hidden);
  }

  const lastSeq = () => shown.at(-1)?.seq ?? 0;
  const newer = (entries) => entries.filter((entry) => entry.seq > lastSeq());

  /** Shows the entries from the start of a turn, or with null the latest. */
  async function moveTo(wanted) {
    const mine = ++moves;
    const { entries, more } = await api.get("/entries", { turn: wanted, limit: PAGE });
    if (mine !== moves) return;
    [shown, earlier.hidden, later.hidden] = wanted ? [[], !(entries[0]?.seq > 1), !more] : [[], !more, true];
    waiting.remove();
    fill(list);
    add(entries);
    log.scrollTop = wanted ? 0 : log.scrollHeight;
  }

  async function goTo(wanted) {
    await moveTo(wanted);
    if (node.isConnected) rewrite(href("runs", route.id, { turn: wanted }));
  }

  const loadLatest = () => moveTo(null);

  async function open() {
    if (moves && shown.length) return;
    try {
      await moveTo(route.query.turn || null);
    } catch (error) {
      if (![404, 422].includes(error.status)) throw error;
      toast(error.message);
      await goTo(null);
    }
  }

  function setTurns(turns) {
    [turn.max, seek.hidden] = [turns, turns < 2];
  }

  async function loadEarlier() {
    const before = shown[0].seq;
    const { entries, more } = await api.get("/entries", { before, limit: PAGE });
    if (shown[0].seq !== before) return;
    anchored(() => {
      earlier.hidden = !more;
      add(entries, true);
    });
  }

  async function loadLater() {
    const after = lastSeq();
    const { entries, more } = await api.get("/entries", { after, limit: PAGE });
    if (lastSeq() !== after) return;
    anchored(() => {
      later.hidden = !more;
      add(entries);
    });
  }

  /** Shows the last lines of each running call, until its result comes or the stream starts again. */
  function showOutput(event) {
    if (event.kind === "output") {
      const text = `${outputs.get(event.call) ?? ""}${event.text}`;
      outputs.set(event.call, text.split(/\r\n?|\n/).slice(-OUTPUT_LINES - 1).join("\n"));
    } else if (event.kind === "result") outputs.delete(event.call);
    else if (["text_reset", "ended"].includes(event.kind)) outputs.clear();
    else return;
    fill(running, [...outputs.values()].map((text) => h("li", h("time", "now"), badge("Running", "info"), h(".body", block(text)))));
  }

  /** Takes a batch of the run's events. It says false when entries are missing before them. */
  function take(events) {
    if (!later.hidden) return true;
    const entries = newer(events.filter((event) => event.seq && event.kind !== "output"));
    if (entries.length && entries[0].seq !== lastSeq() + 1) return false;
    pinned(() => {
      for (const event of events) {
        showOutput(event);
        if (event.kind === "text") stream.append(h("span", visible(event.text)));
        else if (["text_reset", "model_call", "reply", "no_reply", "ended"].includes(event.kind)) fill(stream);
      }
      writing.hidden = !stream.hasChildNodes();
      if (entries.length) anchored(() => add(entries.slice(-2 * MOST)));
    });
    return true;
  }

  const node = h("section.card", { "aria-label": "Timeline" }, head, log);
  return { node, open, setTurns, loadLatest, take, lastSeq, atLatest: () => later.hidden };
}
