// The health figures as tiles, plots and a table.
import { h } from "../lib/dom.js";
import { DASH, compact, count, duration, money, number, percent, words } from "../lib/format.js";
import { table } from "../lib/parts.js";
import { plot } from "../lib/plot.js";
import { visible } from "../lib/text.js";

// Each outcome needs a colour of its own in the plot.
const OUTCOMES = { done: "good", budget_exhausted: "warn", stuck: "info", cancelled: "plain", failed: "bad" };

const STEPS = { hour: 3600e3, day: 24 * 3600e3, week: 168 * 3600e3 };
const MAX_PERIODS = 400;

const of = (part, whole, noun) => (whole ? `${number(part)} of ${count(whole, noun)}` : `No ${noun}s`);
const counted = (counts) =>
  Object.entries(counts).filter(([, times]) => times).map(([name, times]) => `${words(name)}\u00a0${number(times)}`).join(", ");

export function tiles(all) {
  const tile = (name, figure, detail) => h(".card", h("h3", name), h("strong", figure), h("p.small.muted", detail));
  return h(
    ".tiles",
    tile("Ended runs", number(all.runs), `${number(all.outcomes.done)} done`),
    tile("Verified", percent(all.verified_share), of(all.verified, all.checked, "checked run")),
    tile("Ended on a failed call", percent(all.ended_on_failed_call_rate), of(all.ended_on_failed_call, all.completed, "finished run")),
    tile("Tool errors", percent(all.tool_error_rate), of(all.tool_errors, all.tools_called, "call")),
    tile("Cost", money(all.cost_usd), count(all.unpriced, "unpriced run")),
    tile("Waiting for people", duration(all.waited_seconds), "Summed over runs"),
  );
}

/** Periods with no runs keep their place on the axis. */
export function plots(groups, period) {
  const found = new Map(groups.map((group) => [Date.parse(group.period), group]));
  const [first, last] = [Math.min(...found.keys()), Math.max(...found.keys())];
  const length = Math.min(MAX_PERIODS, (last - first) / STEPS[period] + 1);
  const times = Array.from({ length }, (_, index) => last - (length - 1 - index) * STEPS[period]);
  const hours = period === "hour" ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : {};
  const labels = times.map((time) => new Date(time).toLocaleString([], { timeZone: "UTC", month: "short", day: "numeric", ...hours }));
  const series = (name, tone, pick) => ({ name, tone, values: times.map((time) => (found.has(time) ? pick(found.get(time)) : null)) });
  const card = (title, show, options, ...all) => h(".card.pad", plot({ title, labels, show, series: all, ...options }));
  const outcomes = Object.entries(OUTCOMES).map(([kind, tone]) => series(words(kind), tone, (g) => g.outcomes[kind]));
  return h(
    ".plots",
    card("Outcomes", compact, { kind: "bar" }, ...outcomes),
    card("Verified share", percent, { top: 1 }, series("Verified", "good", (g) => g.verified_share)),
    card("Cost", money, { kind: "bar" }, series("Cost", "info", (g) => g.cost_usd)),
    card("Tool error rate", percent, {}, series("Tool errors", "bad", (g) => g.tool_error_rate)),
  );
}

const figure = (name, cell) => ({ name, cell, style: ".number" });
const COLUMNS = [
  { name: "Agent", cell: (g) => [h("strong", visible(g.agent)), h("p.small.muted", visible(g.model ?? "No model"))] },
  { name: "Version", style: ".wraps.small", cell: (g) => visible(g.version ?? DASH) },
  figure("Runs", (g) => number(g.runs)),
  { name: "Outcomes", style: ".wraps.small", cell: (g) => counted(g.outcomes) },
  figure("Verified", (g) => percent(g.verified_share)),
  figure("Failed last call", (g) => percent(g.ended_on_failed_call_rate)),
  figure("Tool errors", (g) => percent(g.tool_error_rate)),
  figure("Cost", (g) => [money(g.cost_usd), g.unpriced > 0 && h("p.small.muted", `${number(g.unpriced)} unpriced`)]),
  figure("Waiting", (g) => duration(g.waited_seconds)),
  { name: "Guards fired", style: ".wraps.small", cell: (g) => counted(g.guards) || DASH },
];

export function byAgent(groups) {
  const name = "By agent, model and version";
  return h("section.card.scroll", { tabindex: 0, "aria-label": name }, h("h2", name), table(COLUMNS, groups));
}
