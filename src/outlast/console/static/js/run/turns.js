// A turn's figures, under the entry that completes it, and the prompt that its model was given.
import { fill, h } from "../lib/dom.js";
import { number, words } from "../lib/format.js";
import { dialog } from "../lib/forms.js";
import { badge, button, failure, loading, note, toast } from "../lib/parts.js";
import { block, folded, prose, visible } from "../lib/text.js";

const MOST_TURNS = 500;
const PARTS_AT_ONCE = 200;

const titleOf = (turn) => `Prompt of turn ${number(turn)}`;

function part({ word, tone, headline, text, code }) {
  return h("section.stack.tight", h(".row", badge(words(word), tone), h("span.muted", visible(headline))), text && folded(text), code && folded(code, block));
}

function parts(all) {
  const more = button("Show more", showMore);
  const node = h(".stack", more);
  function showMore() {
    more.before(...all.splice(0, PARTS_AT_ONCE).map(part));
    more.hidden = !all.length;
  }
  showMore();
  return node;
}

function openPrompt(api, turn) {
  const body = h(".stack.prompt");

  async function load(attempt) {
    fill(body, loading());
    try {
      const found = await api.get(`/turns/${turn}/prompt`, { attempt });
      const options = Array.from({ length: found.attempts }, (_, at) => h("option", { value: at + 1, selected: at + 1 === found.attempt }, `Attempt ${at + 1}`));
      const choice = found.attempts > 1 && h("select", { "aria-label": "Attempt", onchange: (event) => load(event.target.value) }, options);
      fill(body, h(".row.spread", h("p.muted", visible(found.heading.headline)), choice), found.notes.map((text) => note("warn", null, prose(text))), parts(found.parts));
    } catch (error) {
      fill(body, failure(error));
    }
  }

  dialog(titleOf(turn), (close) => [h("div", button("Close", close)), body]);
  load();
}

function figures(api, { turn, jumped, display }) {
  const open = button("Prompt", () => openPrompt(api, turn), ".quiet.small");
  open.setAttribute("aria-label", titleOf(turn));
  const why = display.text && (jumped ? note("warn", null, prose(display.text)) : prose(display.text));
  return h(".body.figures", h(".row", h("span.muted", `${words(display.word)}: ${display.headline}`), open), why);
}

/** Adds the figures to those of the timeline's `{seq, turn, kind, row}` that complete a turn, inside `change`. */
export async function explainTurns(api, items, change) {
  const closing = items.filter(({ kind }) => kind === "reply" || kind === "ended");
  if (!closing.length) return;
  const first = Math.max(closing[0].turn, 1);
  // A forced answer is filed under the turn before its own.
  const limit = Math.min(closing.at(-1).turn + 2 - first, MOST_TURNS);
  const rows = new Map(closing.map(({ seq, row }) => [seq, row]));
  try {
    const { turns } = await api.get("/turns", { first, limit });
    change(() => turns.forEach((turn) => rows.get(turn.seq)?.append(figures(api, turn))));
  } catch (error) {
    toast(error.message);
  }
}
