// The fields that starting, resuming and forking share.
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { TYPING_MS } from "../lib/filters.js";
import { count, moment, money } from "../lib/format.js";
import { field } from "../lib/forms.js";
import { me } from "../lib/session.js";

const amount = (name, more) => h("input", { name, type: "number", min: 1, ...more });

const HINT = "An empty field leaves the agent's limit, or the one that this run was last given.";

/** A limit is not rounded, as other durations are. */
function exactly(seconds) {
  const parts = [[Math.floor(seconds / 86400), "d"], [Math.floor(seconds / 3600) % 24, "h"], [Math.floor(seconds / 60) % 60, "m"], [+(seconds % 60).toFixed(6), "s"]];
  return parts.filter(([size]) => size).map((part) => part.join("")).join(" ");
}

function inWords({ budget: { turns, tokens, usd, deadline }, agent_known: known }) {
  const time = typeof deadline === "number" ? exactly(deadline) : deadline && `until ${moment(deadline)}`;
  const limits = [turns ? count(turns, "turn") : "any number of turns", tokens && count(tokens, "token"), usd && money(usd), time];
  const unknown = known ? "" : " The agent's own budget is not on record yet. If it has one, that fills the empty fields instead.";
  return `Limits that will hold: ${limits.filter(Boolean).join(", ")}.${unknown}`;
}

/** `run` is the id of the run to resume or fork. Without it, the form has a field for the agent. */
export function budgetFields(run) {
  if (!me.sets_budget) return null;
  const fields = h(
    ".fields",
    field("Turns", amount("turns")),
    field("Tokens", amount("tokens")),
    field("US dollars", amount("usd", { min: 0, step: "any" })),
    field("Deadline", h("input", { name: "deadline", placeholder: "15m, 1h30m or 3d" })),
  );
  const holds = h("p.small", { role: "status" });
  let timer;
  let latest = 0;
  async function show() {
    if (!node.isConnected) return;
    const mine = ++latest;
    const values = Object.fromEntries(new FormData(node.closest("form")));
    const asked = { run, agent: values.agent?.trim(), turn: values.turn, ...readBudget(values) };
    const text = await get("limits", asked).then(inWords, (error) => error.message);
    if (mine === latest) holds.textContent = text;
  }
  function soon() {
    clearTimeout(timer);
    if (node.open) timer = setTimeout(show, TYPING_MS);
  }
  function ontoggle() {
    node.closest("form").addEventListener("input", soon);
    if (node.open) show();
  }
  const node = h("details", { ontoggle }, h("summary", "Set a budget"), h(".stack.tight", h("p.small.muted", HINT), fields, holds));
  return node;
}

export function readBudget(values) {
  const given = ["turns", "tokens", "usd", "deadline"].filter((name) => values[name]);
  return given.length ? Object.fromEntries(given.map((name) => [name, name === "deadline" ? values[name] : Number(values[name])])) : null;
}

export const labelPairs = (text = "") => text.split(",").map((pair) => pair.trim()).filter(Boolean);

export function readLabels(text) {
  const split = (pair) => {
    const found = pair.match(/^([^=]+)=(.*)$/);
    if (!found) throw new Error(`Label "${pair}" must be written key=value.`);
    return found.slice(1).map((part) => part.trim());
  };
  const pairs = labelPairs(text).map(split);
  const labels = Object.fromEntries(pairs);
  const twice = pairs.find(([key, value]) => labels[key] !== value);
  if (twice) throw new Error(`Label "${twice[0]}" is given two values. Leave one out.`);
  return labels;
}
