// Inputs that suggest the agents, models and labels of recent runs.
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";

let lists = 0;

/** Gives `suggest(field, pick)`, which returns the field with options. `pick` takes them from the API's answer. */
export function suggestions() {
  // The fields work without them, and the page reports an outage.
  const loaded = get("suggestions").catch(() => null);
  return (field, pick) => {
    const input = field.querySelector("input");
    const list = h("datalist", { id: `suggestions-${++lists}` });
    input.setAttribute("list", list.id);
    input.autocomplete = "off";
    const draw = async () => {
      const found = await loaded;
      if (found) fill(list, [...new Set(pick(found, input.value))].map((value) => h("option", { value })));
    };
    input.addEventListener("input", draw);
    draw();
    field.append(list);
    return field;
  };
}

/** Each completes the last of the labels that have been typed. */
export function nextLabels({ labels }, typed) {
  const before = typed.slice(0, typed.lastIndexOf(",") + 1);
  return labels.filter((label) => !label.includes(",")).map((label) => (before ? `${before} ${label}` : label));
}
