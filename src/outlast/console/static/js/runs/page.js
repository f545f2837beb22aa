// The list of runs.
import { get } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { filters } from "../lib/filters.js";
import { ago, money, number, words } from "../lib/format.js";
import { field, select } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { button, empty, failure, loading, stateBadge, table } from "../lib/parts.js";
import { href } from "../lib/routes.js";
import { canAct, me } from "../lib/session.js";
import { oneLine } from "../lib/text.js";
import { labelPairs } from "./fields.js";
import { startRun } from "./start.js";

const OUTCOMES = ["done", "budget_exhausted", "stuck", "cancelled", "failed"];
const SHOWN = [
  ["", "Any"],
  ...["working", "waiting", "sleeping", "stalled", "paused", "ended"].map((state) => [state, words(state)]),
  ...OUTCOMES.map((outcome) => [outcome, `Ended: ${words(outcome).toLowerCase()}`]),
];

function about(run) {
  const details = [run.agent, run.run_id, ...Object.entries(run.labels).map((pair) => pair.join("="))];
  return [h("a.line", { href: href("runs", run.run_id) }, oneLine(run.task) || oneLine(run.run_id)), h("p.line.small.muted", oneLine(details.join(" · ")))];
}

function state(run) {
  const why = run.display.text;
  return [stateBadge(run), why && h("p.why.small.muted", { title: why }, oneLine(why))];
}

const COLUMNS = [
  { name: "Run", cell: about },
  { name: "State", cell: state },
  { name: "Turns", style: ".number.wide-only", cell: (run) => number(run.turns) },
  { name: "Cost", style: ".number.wide-only", cell: (run) => money(run.cost_usd) },
  { name: "Started", style: ".number.wide-only.muted", cell: (run) => ago(run.started_at) },
];

export function runsPage({ query }, signal) {
  const content = h("div", loading());
  const agents = new Set();
  let cursors = [];
  let next = null;

  function turnTo(wanted) {
    cursors = wanted;
    older.disabled = true;
    scrollTo(0, 0);
    refresh();
  }
  const newer = button("Newer", () => turnTo(cursors.slice(0, -1)));
  const older = button("Older", () => turnTo([...cursors, next]));
  const pager = h(".row.pager", { hidden: true }, newer, older);
  const fields = [
    field("Search", h("input", { name: "search", type: "search", value: query.search, maxlength: 300, placeholder: "Task, run id or agent" })),
    field("State", select("state", SHOWN, query.state)),
    field("Agent", h("input", { name: "agent", value: query.agent, maxlength: 300, placeholder: "Any" })),
    field("Labels", h("input", { name: "labels", value: query.labels, placeholder: "key=value" })),
  ];
  const bar = filters("runs", fields, () => turnTo([]), signal);

  function load() {
    const { search, agent, state: wanted, labels } = bar.read();
    const label = labelPairs(labels).filter((pair) => pair.includes("="));
    return get("runs", { search, agent, label, [OUTCOMES.includes(wanted) ? "outcome" : "state"]: wanted, cursor: cursors.at(-1) });
  }

  function draw(page) {
    for (const run of page.runs) agents.add(run.agent);
    next = page.next;
    [newer.disabled, older.disabled, pager.hidden] = [!cursors.length, !next, !cursors.length && !next];
    const filtered = Object.values(bar.read()).some(Boolean);
    const nothing = filtered ? ["No runs match", "Try fewer words, or clear a filter."] : ["No runs yet", "Runs show up here once they are started from the console, the command line or Python."];
    redraw(content, [page.runs, filtered], () => h(".card.runs.scroll", page.runs.length ? table(COLUMNS, page.runs) : empty(...nothing)));
  }

  const refresh = live({ load, draw, fail: (error) => redraw(content, error.message, () => failure(error)), signal, seconds: 3 });
  const head = h(".page-head", h("h1", "Runs"), canAct() && me.agents?.length !== 0 && button("Start a run", () => startRun(agents), ".primary"));
  return { node: h("div", head, bar.node, content, pager) };
}
