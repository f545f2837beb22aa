// Fields, forms and dialogs.
import { fill, h } from "./dom.js";
import { button, note } from "./parts.js";

let fields = 0;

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
export function form({ body, action, submit, cancel, style = ".primary" }) {
  const problem = h("div", { role: "alert", hidden: true });
  const send = h(`button${style}`, action);
  async function onsubmit(event) {
    event.preventDefault();
    if (send.disabled) return;
    send.disabled = problem.hidden = true;
    try {
      await submit(Object.fromEntries(new FormData(node)));
    } catch (error) {
      fill(problem, note("bad", null, h("p.prose", error.message))).hidden = false;
    }
    send.disabled = false;
  }
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) node.requestSubmit();
    if (event.key === "Escape") cancel?.();
  }
  const node = h("form.stack", { onsubmit, onkeydown }, body, problem, h(".row", send, cancel && button("Back", cancel)));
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
