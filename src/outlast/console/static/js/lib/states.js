// One word and one tone for each state and outcome that lists filter by. The API words entries, endings and decisions.

export const OUTCOMES = {
  done: ["Done", "good"],
  budget_exhausted: ["Budget exhausted", "warn"],
  stuck: ["Stuck", "bad"],
  cancelled: ["Cancelled", "plain"],
  failed: ["Failed", "bad"],
};

export const STATES = {
  working: ["Working", "info"],
  waiting: ["Waiting for a person", "warn"],
  sleeping: ["Sleeping", "plain"],
  paused: ["Paused", "plain"],
  retrying: ["Retrying", "warn"],
  no_worker: ["No worker", "bad"],
};

const said = (word, tone, why) => ({ word, tone, why });

export function stateOf(run) {
  if (run.outcome === "done" && !run.ok) return said("Done, not ok", "bad");
  if (run.status === "working" && !run.seq) return said("Queued", "plain");
  const unserved = run.worker === false ? "No worker is up to go on with it." : null;
  return said(...(OUTCOMES[run.status] ?? STATES[run.status]), run.why ?? unserved);
}
