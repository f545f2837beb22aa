// A small SVG plot. It stretches to its box, so the labels are HTML and keep their size.
import { h, svg } from "./dom.js";

const SIZE = 100;
const MAX_DOTS = 40;

/** The next round figure whose half is round too. */
function ceiling(value) {
  if (!value) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value * 0.999999);
}

function bars(series, slot, y) {
  const width = Math.min(slot * 0.7, 9);
  return series[0].values.map((_, index) => {
    let base = 0;
    return series.map(({ values, tone }) => {
      const bottom = y(base);
      const top = y((base += values[index] ?? 0));
      return svg("rect", { class: `bar ${tone}`, x: (index + 0.5) * slot - width / 2, width, y: top, height: bottom - top });
    });
  });
}

function lines(series, slot, y) {
  return series.map(({ values, tone }) => {
    const at = (index) => `${(index + 0.5) * slot} ${y(values[index])}`;
    const missing = (index) => values[index] == null;
    const path = (step) => values.map((_, index) => (missing(index) ? "" : step(index))).join("");
    const dotted = (index) => values.length <= MAX_DOTS || (missing(index - 1) && missing(index + 1));
    return [
      svg("path", { class: `curve ${tone}`, d: path((index) => (missing(index - 1) ? "M" : "L") + at(index)) }),
      svg("path", { class: `dots ${tone}`, d: path((index) => (dotted(index) ? `M${at(index)}h0` : "")) }),
    ];
  });
}

/** Each of `series` is `{name, tone, values}`, with a value or null for each label. Bars stack. */
export function plot({ title, labels, series, show, kind = "line", top }) {
  if (!series.some(({ values }) => values.some((value) => value != null))) {
    return h("figure.plot", h("h3", title), h("p.small.muted", "No figures to plot."));
  }
  const totals = labels.map((_, index) => series.reduce((sum, { values }) => sum + (values[index] ?? 0), 0));
  const highest = Math.max(...totals);
  const most = top ?? ceiling(highest);
  const [slot, y] = [SIZE / labels.length, (value) => SIZE * (1 - value / most)];
  const tip = (index) => [labels[index], ...series.map(({ name, values }) => `${name}: ${show(values[index])}`)].join("\n");
  const summary = `${title}, from ${labels[0]} to ${labels.at(-1)}. The highest is ${show(highest)}.`;
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": summary },
    [0, SIZE / 2].map((level) => svg("line", { x1: 0, x2: SIZE, y1: level, y2: level })),
    (kind === "bar" ? bars : lines)(series, slot, y),
    labels.map((_, index) => svg("rect", { class: "hit", x: index * slot, width: slot, height: SIZE }, svg("title", {}, tip(index)))),
  );
  const legend = series.length > 1 && h(".row.small.muted", series.map(({ name, tone }) => h(`span.legend.${tone}`, name)));
  const axis = (name, texts) => h(`.${name}`, { "aria-hidden": "true" }, texts.map((text) => h("span", text)));
  return h(
    "figure.plot",
    h("figcaption.row.spread", h("h3", title), legend),
    h(".frame", axis("y", [most, most / 2, 0].map(show)), picture, axis("x", [...new Set([labels[0], labels.at(-1)])])),
  );
}
