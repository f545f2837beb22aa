// Small pieces that every page uses.
import { h } from "./dom.js";
import { label } from "./format.js";
import { spelled } from "./text.js";

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const stateBadge = ({ display }) => badge(label(display), display.tone);
export const note = (tone, title, ...body) => h(`.note.${tone}`, title && h("strong", title), body);
export const section = (title, ...body) => h("section.stack.tight", h("h3", title), body);
export const panel = (title, ...body) => h("section.card.pad.stack", { "aria-label": title }, h("h2", title), body);
export const button = (text, onclick, style = "") => h(`button${style}`, { type: "button", onclick }, text);
export const empty = (title, text, ...more) => h(".state", h("h2", title), h("p", text), more);
export const loading = () => h(".state", { role: "status" }, h(".spinner"), h("p", "Loading…"));

/** Loading the page afresh lets the proxy show its own way to sign in. */
export const signInAgain = () => button("Sign in again", () => location.reload());

export function failure(error, ...more) {
  const title = error.status === 404 ? "Not found" : "This could not be loaded";
  return h(".card", { role: "alert" }, empty(title, error.message, error.expired && signInAgain(), more));
}

/** Rows of `[name, value]`. Those with no value are left out. */
export function facts(...rows) {
  return h("dl.facts", rows.filter((row) => row?.[1]).map(([name, value]) => [h("dt", name), h("dd", value)]));
}

export function table(columns, rows) {
  const style = (column) => column.style ?? "";
  const head = h("tr", columns.map((column) => h(`th${style(column)}`, { scope: "col" }, column.name)));
  const line = (row) => h("tr", columns.map((column) => h(`td${style(column)}`, column.cell(row))));
  return h("table", h("thead", head), h("tbody", rows.map(line)));
}

let fading;

export function toast(text) {
  const node = document.getElementById("toast");
  node.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => node.replaceChildren(), 5000);
}

/** Tells a screen reader alone. */
export function announce(text) {
  document.getElementById("spoken").textContent = text;
}

export const labels = (all) => Object.entries(all).map(([key, value]) => h("span.tag", spelled(`${key}=${value}`)));
