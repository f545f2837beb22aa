// The figures beside a run's timeline.
import { h, svg } from "../lib/dom.js";
import { compact, count, duration, left, moment, money, number, tokensOf } from "../lib/format.js";
import { facts, panel, stateBadge } from "../lib/parts.js";
import { plot } from "../lib/plot.js";
import { href } from "../lib/routes.js";
import { oneLine, visible } from "../lib/text.js";

function gauge(name, used, cap, show) {
  const share = Math.min(1, used / cap);
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "info";
  const text = `${show(used)} of ${show(cap)}`;
  const meter = { role: "meter", "aria-label": name, "aria-valuenow": Math.round(share * 100), "aria-valuetext": text };
  return h(`.gauge.${tone}`, h(".row.spread", name, h("span.muted", text)), svg("svg", meter, svg("rect", { width: `${share * 100}%`, height: "100%" })));
}

export function budget({ budget: caps, used, deadline_at: deadline, info }) {
  if (!caps) return null;
  const gauges = [["Turns", "turns", number], ["Tokens", "tokens", compact], ["Cost", "usd", money]];
  return panel(
    "Budget",
    gauges.map(([name, key, show]) => caps[key] && gauge(name, used[key], caps[key], show)),
    deadline && h(".row.spread", "Deadline", h("span.muted", info.state === "ended" ? moment(deadline) : left(deadline))),
    info.parent_id && h("p.small.muted", "It also draws on its root's budget."),
  );
}

export function details({ info, summary, temporal_url: url }) {
  const floor = summary?.usage_complete === false ? "At least " : "";
  const link = /^https?:\/\//.test(url) && h("a", { href: url, target: "_blank", rel: "noreferrer" }, "Open in Temporal");
  return panel(
    "Details",
    facts(
      ["Model", info.models.length ? visible(info.models.join(", ")) : info.model && visible(info.model)],
      ["Version", info.versions.length > 0 && visible(info.versions.join(", "))],
      ["Turns", number(info.own.turns)],
      ["Tool calls", summary && number(info.own.tools_called)],
      ["Tokens", floor + number(tokensOf(info.own.usage))],
      ["Cost", info.own.cost_usd == null ? "Unknown" : floor + money(info.own.cost_usd)],
      ["Forked from", info.forked_from && h("a", { href: href("runs", info.forked_from) }, oneLine(info.forked_from))],
      ["With the copy", info.forked_from && `${count(info.turns, "turn")}, ${count(tokensOf(info.usage), "token")}, ${money(info.cost_usd)}`],
      ["Started", moment(info.started_at)],
      ["Ended", info.ended_at && moment(info.ended_at)],
      ["Took", summary && duration(summary.duration_seconds)],
      ["Waited", summary?.waited_seconds && duration(summary.waited_seconds)],
      ["Workflow", link],
    ),
  );
}

export function tree({ tree: runs, info }) {
  if (runs.length < 2) return null;
  const below = Map.groupBy(runs, (run) => run.parent_id);
  function branch(run) {
    const link = h("a.line", { href: href("runs", run.run_id), "aria-current": run.run_id === info.run_id && "page" }, oneLine(run.agent));
    const children = below.get(run.run_id);
    const task = run.parent_id && h("p.small.muted.cut", { title: oneLine(run.task) }, oneLine(run.task));
    const cost = h("span.small.muted.cost", run.own.cost_usd == null ? "Cost unknown" : `${money(run.own.cost_usd)}${children ? " in all" : ""}`);
    return h("li", h(".row", link, cost, stateBadge(run)), task, children && h("ul", children.map(branch)));
  }
  return panel("Sub-agents", h("ul.tree", branch(runs[0])));
}

export function byTurn({ points, step, compactions }) {
  if (!points.length) return null;
  const labels = points.map((point) => `Turn ${number(point.turn)}`);
  const series = (name, key) => [{ name, tone: "info", values: points.map((point) => point[key]) }];
  const { window } = points.at(-1);
  const notes = [
    window && `The window is ${compact(window)} tokens.`,
    compactions.length && `Last compacted in turn ${number(compactions.at(-1))}.`,
    step > 1 && `One turn in ${number(step)} is shown.`,
  ].filter(Boolean);
  return panel(
    "By turn",
    plot({ title: "Context size, in tokens", labels, series: series("Tokens", "context_tokens"), show: compact }),
    plot({ title: "Cost", labels, series: series("Cost", "cost_usd"), show: money, kind: "bar" }),
    notes.length > 0 && h("p.small.muted", notes.join(" ")),
  );
}
