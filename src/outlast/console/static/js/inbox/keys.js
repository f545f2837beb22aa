// The inbox's keys. A letter only moves or opens a form, and it takes Ctrl and Enter to decide.
import { h } from "../lib/dom.js";
import { dialog } from "../lib/forms.js";
import { button, facts, toast } from "../lib/parts.js";

// After a key that is no shortcut, the person is writing, and letters do nothing until a pause this long.
const TYPING_MS = 1500;

const HELP = [
  ["j", "Next request"],
  ["k", "Previous request"],
  ["a", "Approve, or answer a question"],
  ["e", "Edit the call, or revise a plan"],
  ["r", "Approve and remember"],
  ["d", "Deny"],
  ["Ctrl Enter", "Send the form. No other key decides"],
  ["Esc", "Leave the form"],
  ["?", "This list"],
];

export function showKeys() {
  const rows = HELP.map(([key, meaning]) => [h("kbd", key), meaning]);
  dialog("Keyboard shortcuts", (close) => [facts(...rows), h("div", button("Close", close))]);
}

/** `press` says whether the key opened a form. `disarm` closes an approving form that nobody is writing in. */
export function listen({ move, press, disarm, signal }) {
  let typed = -Infinity;

  function shortcut({ key, repeat }) {
    if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
    else if (key === "?") showKeys();
    else return repeat || press(key);
    return true;
  }

  function onkeydown(event) {
    const { key, target, timeStamp } = event;
    const busy = target.closest("input:not([type=checkbox]), textarea, select") || document.querySelector("dialog[open]");
    if (busy || event.ctrlKey || event.metaKey || event.altKey) return;
    const typing = timeStamp - typed < TYPING_MS;
    // Outside of writing, these two press the button in focus.
    if (key === " " || key === "Enter" ? !typing : [...key].length > 1) return;
    event.preventDefault();
    if (!disarm() && !typing && shortcut(event)) return;
    typed = timeStamp;
    toast("No field is open, so what you type goes nowhere.");
  }
  document.addEventListener("keydown", onkeydown, { signal });
}
