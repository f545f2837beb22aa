// One run, live.
import { gist } from "../inbox/call.js";
import { runApi } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { label } from "../lib/format.js";
import { live } from "../lib/live.js";
import { failure, labels, loading, note, stateBadge } from "../lib/parts.js";
import { href } from "../lib/routes.js";
import { queuedNote } from "../lib/sent.js";
import { canAct } from "../lib/session.js";
import { oneLine, prose, visible } from "../lib/text.js";
import { actions } from "./actions.js";
import { changes } from "./changes.js";
import { ending } from "./ending.js";
import { follower } from "./follow.js";
import { budget, byTurn, details, tree } from "./side.js";
import { timeline } from "./timeline.js";

const MAX_REQUESTS = 10;

function heading({ info }) {
  return [
    h("p.muted", h("a", { href: href("runs") }, "Runs"), " / ", visible(info.run_id)),
    h("h1", oneLine(info.task) || visible(info.run_id)),
  ];
}

function attention({ info, requests, queued }) {
  const { tone, text: why } = info.display;
  const row = (request) => h("p.line", h("a", { href: href("inbox", request.request_id) }, gist(request)));
  const rest = requests.length > MAX_REQUESTS && h("a", { href: href("inbox") }, "More in the inbox");
  return [queuedNote(queued), why && note(tone, label(info.display), prose(why)), requests.length > 0 && note("warn", "Needs a decision", requests.slice(0, MAX_REQUESTS).map(row), rest)];
}

export function runPage({ id }, signal) {
  const api = runApi(id);
  const entries = timeline(api);
  const changed = changes(api);
  const [title, state, buttons, needs] = [h(".stack.tight"), h(".row", { role: "status" }), h(".row"), h(".stack")];
  const [outcome, gauges, family, plots, about] = Array.from({ length: 5 }, () => h("div"));
  const layout = [
    h(".run-head.stack.tight", title, h(".row.spread", state, buttons)),
    h(".run", h(".stack", needs, outcome, changed.node, entries.node), h("aside.stack", gauges, family, plots, about)),
  ];
  const node = h("div", loading());
  let run = null;
  let series = null;

  async function load() {
    const found = await api.get();
    if (found.info.turns !== series?.turns) series = await api.get("/series");
    return found;
  }

  function draw(found) {
    run = found;
    const { info } = run;
    if (!layout[0].isConnected) fill(node, layout);
    redraw(title, info.task, () => heading(run));
    redraw(state, [info.display, info.labels], () => [stateBadge(info), h("span.muted", visible(info.agent)), labels(info.labels)]);
    redraw(buttons, [info.actions, run.queued], () => canAct() && actions(() => run, api, refresh));
    redraw(needs, [info.display, run.requests, run.queued], () => attention(run));
    redraw(outcome, [info.state, run.result], () => info.state === "ended" && run.result && ending(run, api));
    redraw(gauges, [run.budget, run.used, run.deadline_at, info.state], () => budget(run));
    redraw(family, run.tree.map((each) => [each.run_id, each.display]), () => tree(run));
    redraw(plots, series, () => byTurn(series));
    redraw(about, [info.model, info.own, run.summary, run.temporal_url], () => details(run));
    changed.update(run.checkpoint);
    follow(info);
  }

  const refresh = live({ load, draw, fail: (error) => fill(node, failure(error)), signal });
  const follow = follower(api, entries, refresh, signal);
  return { node };
}
