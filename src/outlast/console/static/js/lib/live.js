// Keeps a page up to date while it is in view.
import { ApiError } from "./api.js";

const STORE_ONLY = "Temporal is not answering. This is what the store last heard.";

function warn(text) {
  const node = document.getElementById("offline");
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Calls `load`, then `draw`, again and again until `signal` aborts. Returns a function that does so at once.
 * `fail` gets an error that came before anything was drawn, or that trying again will not mend.
 */
export function live({ load, draw, fail, signal, seconds = 2 }) {
  let timer;
  let latest = 0;
  let drawn = false;
  async function refresh() {
    if (signal.aborted) return;
    clearTimeout(timer);
    const mine = ++latest;
    const current = () => mine === latest && !signal.aborted;
    try {
      const data = await load();
      if (!current()) return;
      warn(data.temporal_up === false ? STORE_ONLY : "");
      draw(data);
      drawn = true;
    } catch (error) {
      if (!current()) return;
      if (!(error instanceof ApiError)) reportError(error);
      if (drawn && !(error.status >= 400 && error.status < 500)) warn(`${error.message} This page may be out of date.`);
      else fail?.(error);
    }
    timer = setTimeout(refresh, (document.hidden ? 30 : seconds) * 1000);
  }
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  signal.addEventListener("abort", () => warn(""));
  refresh();
  return refresh;
}
