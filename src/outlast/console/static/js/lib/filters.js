// A page's filters, which live in its address.
import { h } from "./dom.js";
import { href, rewrite } from "./routes.js";

export const TYPING_MS = 250;

/** `changed` is called once typing pauses. `read` gives the values. */
export function filters(page, fields, changed, signal) {
  let timer;
  const read = () => Object.fromEntries(new FormData(node));
  function apply() {
    if (signal.aborted) return;
    rewrite(href(page, "", read()));
    changed();
  }
  function oninput(event) {
    clearTimeout(timer);
    timer = setTimeout(apply, event.target.matches("select") ? 0 : TYPING_MS);
  }
  const node = h("form.filters", { role: "search", oninput, onsubmit: (event) => event.preventDefault() }, fields);
  return { node, read };
}
