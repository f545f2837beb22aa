// The fields that starting, resuming and forking share.
import { h } from "../lib/dom.js";
import { field } from "../lib/forms.js";
import { me } from "../lib/session.js";

const amount = (name, more) => h("input", { name, type: "number", min: 1, ...more });

export function budgetFields() {
  if (!me.sets_budget) return null;
  const fields = h(
    ".fields",
    field("Turns", amount("turns")),
    field("Tokens", amount("tokens")),
    field("US dollars", amount("usd", { min: 0, step: "any" })),
    field("Deadline", h("input", { name: "deadline", placeholder: "15m, 2h or 3d" })),
  );
  return h("details", h("summary", "Set a budget"), h(".stack.tight", h("p.small.muted", "An empty field leaves that limit as it is."), fields));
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
    return found.slice(1);
  };
  return Object.fromEntries(labelPairs(text).map(split));
}
