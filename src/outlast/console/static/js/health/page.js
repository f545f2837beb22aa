// How the ended runs have gone.
import { get } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { filters } from "../lib/filters.js";
import { field, select } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { empty, failure, loading, note } from "../lib/parts.js";
import { labelPairs } from "../runs/fields.js";
import { nextLabels, suggestions } from "../runs/suggest.js";
import { byAgent, plots, tiles } from "./figures.js";

const RANGES = {
  day: { name: "Last 24 hours", days: 1, period: "hour" },
  week: { name: "Last 7 days", days: 7, period: "day" },
  month: { name: "Last 30 days", days: 30, period: "day" },
  all: { name: "All time", period: "week" },
};

export function healthPage({ query }, signal) {
  const content = h(".stack", loading());
  const suggest = suggestions();
  const fields = [
    field("Period", select("range", Object.entries(RANGES).map(([key, { name }]) => [key, name]), query.range ?? "month")),
    suggest(field("Agent", h("input", { name: "agent", value: query.agent, maxlength: 300, placeholder: "Any" })), (found) => [...found.agents, ...found.sub_agents]),
    suggest(field("Model", h("input", { name: "model", value: query.model, maxlength: 300, placeholder: "Any" })), (found) => found.models),
    suggest(field("Labels", h("input", { name: "labels", value: query.labels, placeholder: "key=value" })), nextLabels),
  ];
  const bar = filters("health", fields, () => refresh(), signal);

  async function load() {
    const { range, agent, model, labels } = bar.read();
    const { days, period } = RANGES[range];
    const since = days && new Date(Date.now() - days * 86400e3).toISOString();
    const label = labelPairs(labels);
    const groups = async (more) => (await get("health", { since, agent, model, label, ...more })).groups;
    const [[all], periods, agents] = await Promise.all([groups({ by: "none" }), groups({ by: "none", period }), groups()]);
    const ended = (group) => group.segments;
    return { all, periods: periods.filter(ended), agents: agents.filter(ended), period };
  }

  function view({ all, periods, agents, period }) {
    const stalls = Object.entries(all?.stalled ?? {}).map(([why, runs]) => note("warn", `${runs} stalled now`, why));
    if (!all?.segments || !periods.length) return [...stalls, h(".card", empty("No ended runs", "Health counts runs once they end. Try a longer period, or clear a filter."))];
    return [...stalls, tiles(all), plots(periods, period), byAgent(agents)];
  }

  const draw = (data) => redraw(content, data, () => view(data));
  const refresh = live({ load, draw, fail: (error) => redraw(content, error.message, () => failure(error)), signal, seconds: 30 });
  const head = h(".page-head", h("div", h("h1", "Health"), h("p.muted", "Ended runs, each by its latest ending. What a resumed run spent counts when each part of it ended. Periods are in UTC.")));
  return { node: h("div", head, bar.node, content) };
}
