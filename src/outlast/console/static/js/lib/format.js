// Figures as words. What is unknown is a dash, never a zero.
import { h } from "./dom.js";

export const DASH = "–";
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const known = (show) => (value) => (value == null ? DASH : show(value));

export const number = known((value) => value.toLocaleString("en"));
export const compact = known((value) => COMPACT.format(value));
export const percent = known((share) => `${+(share * 100).toFixed(1)}%`);
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const label = ({ word, headline }) => `${words(word)} ${headline}`.trim();

export const money = known((usd) => {
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const digits = usd > 0 && usd < 0.1 ? 4 : 2;
  return `$${usd.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: digits })}`;
});

export const duration = known((exact) => {
  const seconds = Math.max(0, Math.round(exact));
  const pair = (big, unit, small, lesser) => `${Math.floor(big)}${unit}${small >= 1 ? ` ${Math.floor(small)}${lesser}` : ""}`;
  if (seconds >= 86400) return pair(seconds / 86400, "d", (seconds % 86400) / 3600, "h");
  if (seconds >= 3600) return pair(seconds / 3600, "h", (seconds % 3600) / 60, "m");
  return seconds >= 60 ? `${Math.floor(seconds / 60)}m` : `${seconds}s`;
});

export const secondsUntil = (at) => (Date.parse(at) - Date.now()) / 1000;
export const moment = (at) => new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat([], { dateStyle: "full" });
export const day = (at) => DAY.format(new Date(at));
export const clock = (at) => new Date(at).toLocaleTimeString([], { hourCycle: "h23" });

const RELATIVE = {
  ago: (seconds) => (seconds > -60 ? "just now" : `${duration(-seconds)} ago`),
  left: (seconds) => (seconds > 0 ? `${duration(seconds)} left` : "no time left"),
};

function tick(node) {
  const text = RELATIVE[node.dataset.relative](secondsUntil(node.dateTime));
  if (node.textContent !== text) node.textContent = text;
  return node;
}

const relative = (how) => (at) => tick(h("time", { datetime: at, title: moment(at), "data-relative": how }));
export const ago = relative("ago");
export const left = relative("left");

setInterval(() => document.querySelectorAll("time[data-relative]").forEach(tick), 1000);
