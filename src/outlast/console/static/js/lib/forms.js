// Fields, forms and dialogs.
import { fill, h } from "./dom.js";
import { button, note } from "./parts.js";

export const DOUBLE_TAP_MS = 500;
const FINGER_PIXELS = 48;

let fields = 0;
let lastTap = null;

// The first tap of two can put a button that acts under the second, so that one is dropped.
function dropSecondTap(event) {
  if (!event.detail) return;
  const near = lastTap && Math.hypot(event.clientX - lastTap.clientX, event.clientY - lastTap.clientY) < FINGER_PIXELS;
  const second = near && event.timeStamp - lastTap.timeStamp < DOUBLE_TAP_MS;
  lastTap = event;
  if (!second || !event.target.closest("[data-acts]")) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener("click", dropSecondTap, { capture: true });

export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("p.small.muted", { id: `${control.id}-hint` }, hint);
  return h(".field", h("label", { for: control.id }, label), control, help);
}

export function select(name, options, chosen) {
  return h("select", { name }, options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
}

export const textarea = (name, more) => h("textarea", { name, rows: 3, ...more });

/** `submit` gets the named values. What it throws is shown in the form, which keeps what was typed. */
export function form({ body, action, submit, cancel, hint, style = ".primary" }) {
  const problem = h("div", { role: "alert", hidden: true });
  const send = h(`button${style}`, { "data-acts": true }, action);
  async function onsubmit(event) {
    event.preventDefault();
    if (send.matches(":disabled")) return;
    send.disabled = problem.hidden = true;
    try {
      await submit(Object.fromEntries(new FormData(node)));
    } catch (error) {
      fill(problem, note("bad", null, h("p.prose", error.message))).hidden = false;
    }
    send.disabled = false;
  }
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) node.requestSubmit();
    if (event.key === "Escape") cancel?.();
  }
  const node = h("form.stack", { onsubmit, onkeydown }, body, problem, h("fieldset.row", send, cancel && button("Back", cancel), hint));
  return node;
}

export function dialog(title, draw) {
  const node = h("dialog", { "aria-label": title, onclose: () => node.remove() });
  document.body.append(fill(node, h(".stack", h("h2", title), draw(() => node.close()))));
  node.showModal();
}

/** A form in a dialog, which closes once `submit` has gone through. */
export function ask(title, options) {
  dialog(title, (close) => form({ ...options, cancel: close, submit: (values) => options.submit(values).then(close) }));
}
