// Streams a run's events into its timeline.
import { ApiError } from "../lib/api.js";
import { PAGE } from "./timeline.js";

/** Returns a function to call with each reading of the run. It opens the stream again if that is due. */
export function follower(api, timeline, changed, signal) {
  let open = null;
  let loaded = false;

  async function follow(info, stopped) {
    if (!loaded) await timeline.open();
    else if (info.seq - timeline.lastSeq() > PAGE) await timeline.loadLatest();
    loaded = true;
    if (!timeline.atLatest()) return;
    if (info.state === "ended" && timeline.lastSeq() >= info.seq) return;
    timeline.take([{ kind: "text_reset" }]);
    for await (const events of api.events(timeline.lastSeq(), stopped)) {
      if (!timeline.atLatest() || !timeline.take(events)) return;
      if (events.some((event) => ["request", "decision", "ended"].includes(event.kind))) changed();
    }
  }

  // A browser opens only six connections to a host, so a tab out of view gives its stream up.
  document.addEventListener("visibilitychange", () => document.hidden && open?.abort(), { signal });
  signal.addEventListener("abort", () => open?.abort());

  return async (info) => {
    if (open || document.hidden || !timeline.atLatest()) return;
    open = new AbortController();
    try {
      await follow(info, open.signal);
    } catch (error) {
      // The page's own polling reports an outage.
      if (!(error instanceof ApiError) && !open.signal.aborted) console.warn("The stream of events broke.", error);
    }
    open.abort();
    open = null;
  };
}
