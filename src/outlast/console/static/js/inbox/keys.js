// The inbox's keys. They do nothing while a person types.
import { h } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { button, facts } from "../lib/parts.js";

const HELP = [
  ["j", "Next request"],
  ["k", "Previous request"],
  ["a", "Approve, or answer a question"],
  ["e", "Edit the call, or revise a plan"],
  ["r", "Approve and remember"],
  ["d", "Deny"],
  ["Ctrl Enter", "Send the form"],
  ["Esc", "Leave the form"],
  ["?", "This list"],
];

export function showKeys() {
  const rows = HELP.map(([key, meaning]) => [h("kbd", key), meaning]);
  dialog("Keyboard shortcuts", (close) => [facts(...rows), h("div", button("Close", close))]);
}

export function listen({ move, press, signal }) {
  function onkeydown(event) {
    const busy = event.target.closest("input, textarea, select") || document.querySelector("dialog[open]");
    if (busy || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
    else if (event.key === "?") showKeys();
    else if (event.repeat || !press(event.key)) return;
    event.preventDefault();
  }
  document.addEventListener("keydown", onkeydown, { signal });
}
