// Builds elements. A string is always a text node: nothing in the console parses HTML.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value === true) node.setAttribute(name, "");
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, children);
}

/** `h("p.muted", {id: "x"}, "text", child)`. The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "div");
  if (classes.length) node.className = classes.join(" ");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : null;
  return build(node, attributes, rest);
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces a node's children. Null, false and "" stand for nothing. */
export function fill(node, ...children) {
  const all = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) all.append(child);
  node.replaceChildren(all);
  return node;
}

const drawn = new WeakMap();

/** Draws only when `data` has changed, so that a refresh leaves focus and selected text alone. */
export function redraw(node, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(node) === key) return;
  drawn.set(node, key);
  const controls = () => [...node.querySelectorAll("a, button")];
  const name = (control) => control.getAttribute("href") ?? control.textContent;
  const focused = controls().find((control) => control === document.activeElement);
  fill(node, draw());
  if (focused) controls().find((control) => name(control) === name(focused))?.focus({ preventScroll: true });
}
