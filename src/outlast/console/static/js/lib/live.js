// Keeps a page up to date while it is in view, and marks it while it is not.
import { ApiError } from "./api.js";
import { h, redraw } from "./dom.js";
import { moment } from "./format.js";
import { signInAgain } from "./parts.js";

const STORE_ONLY = "Temporal is not answering. This is what the store last heard.";
const SLOW = { message: "The console is slow to answer." };
const SLOW_MS = 7000;
const RETRY_SECONDS = 2;

// What is being kept up to date. Each has its own `problem`, so one that reloads does not vouch for another.
const parts = new Set();

function warn() {
  const stale = [...parts].filter((part) => part.problem);
  const { message, expired } = (stale.find((part) => part.problem !== SLOW) ?? stale[0])?.problem ?? {};
  const since = Math.min(...stale.map((part) => part.drawnAt));
  const text = message ? `${message} This page is as of ${moment(since)}.` : [...parts].some((part) => part.storeOnly) && STORE_ONLY;
  document.body.classList.toggle("stale", stale.length > 0);
  redraw(document.getElementById("offline"), text, () => text && [h("span", text), expired && signInAgain()]);
}

/**
 * Calls `load`, then `draw`, again and again until `signal` aborts. Returns a function that does so at once.
 * `load` gets a signal that aborts once its answer is no longer wanted.
 * `fail` gets an error that came before anything was drawn, or that trying again will not mend.
 */
export function live({ load, draw, fail, signal, seconds = 2 }) {
  const part = { refresh, drawnAt: null, problem: null, storeOnly: false, loading: false };
  let timer;
  let latest = null;

  /** An outage that one part meets is every part's, until each has loaded again. */
  function fallBehind(problem) {
    const news = !part.problem || part.problem === SLOW;
    for (const each of news ? parts : [part]) {
      if (each.drawnAt) each.problem = problem;
      if (each.drawnAt && !each.loading) each.refresh();
    }
  }

  async function refresh() {
    if (signal.aborted) return;
    clearTimeout(timer);
    latest?.abort();
    const mine = (latest = new AbortController());
    const current = () => mine === latest && !signal.aborted;
    let wait = seconds;
    part.loading = true;
    if (part.drawnAt) timer = setTimeout(() => ((part.problem ??= SLOW), warn()), SLOW_MS);
    try {
      const data = await load(mine.signal);
      if (!current()) return;
      draw(data);
      Object.assign(part, { drawnAt: Date.now(), problem: null, storeOnly: data.temporal_up === false });
    } catch (error) {
      if (!current()) return;
      if (!(error instanceof ApiError)) reportError(error);
      const passing = error.expired || !(error.status >= 400 && error.status < 500);
      if (passing) wait = Math.min(seconds, RETRY_SECONDS);
      if (passing && part.drawnAt) fallBehind(error);
      else {
        part.drawnAt = part.problem = null;
        fail?.(error);
      }
    }
    // Drawing may have begun a newer load.
    if (!current()) return warn();
    part.loading = false;
    warn();
    clearTimeout(timer);
    timer = setTimeout(refresh, (document.hidden ? 30 : wait) * 1000);
  }

  parts.add(part);
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  signal.addEventListener("abort", () => (parts.delete(part), latest?.abort(), warn()));
  refresh();
  return refresh;
}
