// The list of runs.
import { get } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { filters } from "../lib/filters.js";
import { ago, money, number, words } from "../lib/format.js";
import { field, select } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { button, empty, failure, loading, stateBadge, table } from "../lib/parts.js";
import { currentRoute, href } from "../lib/routes.js";
import { canAct, me } from "../lib/session.js";
import { oneLine } from "../lib/text.js";
import { labelPairs } from "./fields.js";
import { startRun } from "./start.js";
import { nextLabels, suggestions } from "./suggest.js";

const SETTLE_MS = 200;
const OUTCOMES = ["done", "budget_exhausted", "stuck", "cancelled", "failed"];
const SHOWN = [
  ["", "Any"],
  ...["working", "waiting", "sleeping", "stalled", "paused", "ended"].map((state) => [state, words(state)]),
  ["not_ok", "Ended: not ok, for any reason"],
  ...OUTCOMES.map((outcome) => [outcome, `Ended: ${words(outcome).toLowerCase()}`]),
];

function about(run) {
  const details = [run.agent, run.run_id, ...(run.forked_from ? [`fork of ${run.forked_from}`] : []), ...Object.entries(run.labels).map((pair) => pair.join("=")), ...run.models, ...run.versions];
  return [h("a.line", { href: href("runs", run.run_id) }, oneLine(run.task) || oneLine(run.run_id)), h("p.line.small.muted", oneLine(details.join(" · ")))];
}

function state(run) {
  const why = run.display.text;
  return [stateBadge(run), why && h("p.why.small.muted", { title: why }, oneLine(why))];
}

/** A fork shows its own figures, so that a column adds up to what was spent. */
const cost = (run) => [money(run.own.cost_usd), run.forked_from && h("p.small.muted", "since the fork")];

const COLUMNS = [
  { name: "Run", cell: about },
  { name: "State", cell: state },
  { name: "Turns", style: ".number.wide-only", cell: (run) => number(run.own.turns) },
  { name: "Cost", style: ".number.wide-only", cell: cost },
  { name: "Started", style: ".number.wide-only.muted", cell: (run) => ago(run.started_at) },
];

export function runsPage({ query }, signal) {
  const content = h("div", loading());
  const suggest = suggestions();
  // The page and the scroll are kept with this entry of the browser's history, for Back and for a reload.
  let { cursors = [], scroll = null } = history.state ?? {};
  let next = null;
  let timer;

  function keepPlace() {
    const { page, id } = currentRoute();
    if (!signal.aborted && page === "runs" && !id) history.replaceState({ cursors, scroll: scroll ?? scrollY }, "");
  }
  function onscroll() {
    clearTimeout(timer);
    timer = setTimeout(keepPlace, SETTLE_MS);
  }
  addEventListener("scroll", onscroll, { signal });
  addEventListener("click", keepPlace, { signal, capture: true });

  function turnTo(wanted) {
    [cursors, scroll] = [wanted, null];
    older.disabled = true;
    scrollTo(0, 0);
    keepPlace();
    refresh();
  }
  const newer = button("Newer", () => turnTo(cursors.slice(0, -1)));
  const older = button("Older", () => turnTo([...cursors, next]));
  const pager = h(".row.pager", { hidden: true }, newer, older);
  const fields = [
    field("Search", h("input", { name: "search", type: "search", value: query.search, maxlength: 300, placeholder: "Words in a task or message, a run id or an agent" })),
    field("State", select("state", SHOWN, query.state)),
    suggest(field("Agent", h("input", { name: "agent", value: query.agent, maxlength: 300, placeholder: "Any" })), (found) => found.agents),
    suggest(field("Labels", h("input", { name: "labels", value: query.labels, placeholder: "key=value" })), nextLabels),
  ];
  const bar = filters("runs", fields, () => turnTo([]), signal);

  function load(unwanted) {
    const { search, agent, state: wanted, labels } = bar.read();
    const standing = wanted === "not_ok" ? { ok: false } : { [OUTCOMES.includes(wanted) ? "outcome" : "state"]: wanted };
    return get("runs", { search, agent, label: labelPairs(labels), ...standing, cursor: cursors.at(-1) }, unwanted);
  }

  function draw(page) {
    next = page.next;
    [newer.disabled, older.disabled, pager.hidden] = [!cursors.length, !next, !cursors.length && !next];
    const filtered = Object.values(bar.read()).some(Boolean);
    const nothing = filtered ? ["No runs match", "Try fewer words, or clear a filter."] : ["No runs yet", "Runs show up here once they are started from the console, the command line or Python."];
    redraw(content, [page.runs, filtered], () => h(".card.runs.scroll", page.runs.length ? table(COLUMNS, page.runs) : empty(...nothing)));
    if (scroll !== null) scrollTo(0, scroll);
    scroll = null;
  }

  function fail(error) {
    pager.hidden = true;
    redraw(content, error.message, () => failure(error));
  }

  const refresh = live({ load, draw, fail, signal, seconds: 3 });
  const head = h(".page-head", h("h1", "Runs"), canAct() && me.agents?.length !== 0 && button("Start a run", startRun, ".primary"));
  return { node: h("div", head, bar.node, content, pager) };
}
