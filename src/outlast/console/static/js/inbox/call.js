// A request in words, and its call in full.
import { h } from "../lib/dom.js";
import { badge } from "../lib/parts.js";
import { json, oneLine, visible } from "../lib/text.js";

const KINDS = {
  approval: ["Approval", "info"],
  question: ["Question", "plain"],
  plan: ["Plan", "plain"],
  recovery: ["Recovery", "warn"],
};

export const kindBadge = (request) => badge(...KINDS[request.kind]);
export const touched = (request) => request.subjects.filter((each) => each.act !== "tool");

export function title({ kind, tool }) {
  if (kind === "question") return "Answer a question";
  if (kind === "plan") return "Review a plan";
  return kind === "recovery" ? `Did ${oneLine(tool)} take effect?` : `Call ${oneLine(tool)}`;
}

/** One line for the list. */
export function gist(request) {
  if (request.kind === "question" || request.kind === "plan") return oneLine(request.text ?? "");
  const targets = [...new Set(touched(request).map((each) => each.target))];
  const values = Object.values(request.arguments ?? {}).map((value) => (typeof value === "string" ? value : json(value)));
  return oneLine(`${request.tool} ${(targets.length ? targets : values).join(", ")}`);
}

/** A one-line string keeps its quotes, so that "12" differs from 12 and a space at its end shows. */
function value(given) {
  if (typeof given !== "string") return json(given);
  return given.includes("\n") ? visible(given) : ['"', visible(given), '"'];
}

export function argumentList(given) {
  const pairs = Object.entries(given ?? {});
  if (!pairs.length) return h("p.muted", "No arguments.");
  const name = (text) => (/^\w+$/.test(text) ? text : json(text));
  return h(".block", h("dl.facts.mono", pairs.map(([key, each]) => [h("dt", name(key)), h("dd", value(each))])));
}
