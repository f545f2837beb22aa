// Shows text that models and tools wrote.
import { h } from "./dom.js";
import { stringify } from "./json.js";

// Controls, bidi marks, odd spaces and all else that draws nothing. Tab, newline and space are left,
// and so is what shapes an emoji.
const UNSEEN = /((?![\t\n ]|(?<=\p{Extended_Pictographic})\uFE0F|(?<=\p{Extended_Pictographic}[\uFE0F\p{Emoji_Modifier}]?)\u200D\p{Extended_Pictographic})[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/gu;
const MAX_MARKS = 500;

const codeOf = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

/** The text as a string, with each unseen character spelled out. */
export const spelled = (text) => text.replace(UNSEEN, (character) => `‹${codeOf(character)}›`);

/** The text as nodes, with each unseen character as a mark. */
export function visible(text) {
  const parts = text.split(UNSEEN);
  if (parts.length > 2 * MAX_MARKS) return spelled(text);
  const mark = (character) => h("span.unseen", { title: "An invisible character" }, codeOf(character));
  return parts.map((part, index) => (index % 2 ? mark(part) : part));
}

/** JSON in which unseen characters are escapes, so that they show in a field and read back the same. */
export function json(value) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return stringify(value, 2).replace(UNSEEN, (found) => found.split("").map(escape).join(""));
}

export const hasUnseen = (text) => text.search(UNSEEN) >= 0;
export const oneLine = (text) => spelled(text.slice(0, 300).replace(/\s+/g, " ").trim());
export const prose = (text) => h("p.prose", visible(text));
export const block = (text) => h("pre.block", visible(text));

/** Long text behind a button. What an approver judges is never shown this way. */
export function folded(text, show = prose, limit = 700) {
  const start = text.slice(0, limit).split("\n").slice(0, 10).join("\n").replace(/\p{Cs}$/u, "");
  if (start.length >= text.trimEnd().length) return show(text.trimEnd());
  const more = h("button.quiet.small", { onclick: () => node.replaceChildren(show(text)) }, "Show all");
  const node = h("div", show(`${start}…`), more);
  return node;
}

const TONES = { "+": ".good", "-": ".bad", "@": ".info" };
const MAX_COLOURED = 5000;

export function diff(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  const hunk = lines.findIndex((line) => line.startsWith("@@"));
  if (hunk < 0 || lines.length > MAX_COLOURED) return block(text);
  const tone = (line, index) => (index < hunk ? ".muted" : (TONES[line[0]] ?? ""));
  return h("pre.block.diff", lines.map((line, index) => h(`span${tone(line, index)}`, visible(line))));
}
