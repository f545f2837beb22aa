// One word and one tone for each state, ending and decision.

export const DECIDED = {
  approve: ["Approved", "good"],
  deny: ["Denied", "bad"],
  answer: ["Answered", "good"],
  revise: ["Sent back", "warn"],
  retry: ["Retried", "info"],
  completed: ["Completed", "good"],
  abort: ["Aborted", "bad"],
  expired: ["Expired", "warn"],
  withdrawn: ["Withdrawn", "plain"],
};

export const OUTCOMES = {
  done: ["Done", "good"],
  budget_exhausted: ["Out of budget", "warn"],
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

const LIMITS = { max_turns: "turn", token_budget: "token", cost_budget: "cost" };
const said = (word, tone, why) => ({ word, tone, why });

export function stateOf(run) {
  if (run.outcome === "done" && !run.ok) return said("Done, not ok", "bad");
  if (run.status === "working" && !run.seq) return said("Queued", "plain");
  const unserved = run.worker === false ? "No worker is up to go on with it." : null;
  return said(...(OUTCOMES[run.status] ?? STATES[run.status]), run.why ?? unserved);
}

/** `Done` says only that the model stopped, so it is verified only when a check agrees. */
export function endingOf({ outcome, stats }) {
  if (outcome.kind === "done") {
    if (outcome.seal_breach) return said("Seal breached", "bad", outcome.seal_breach);
    if (stats.stop_cause === "refused") return said("Refused", "bad", stats.refusal);
    if (!outcome.verified) return said("Done, not checked", "plain", "Nothing has confirmed the work.");
    const { passed, reason } = outcome.verified;
    return passed ? said("Verified", "good", reason || "Every check passed.") : said("Check failed", "bad", reason);
  }
  const limit = LIMITS[stats.stop_cause];
  const spent = limit ? `The ${limit} budget ran out.` : stats.stop_cause === "deadline" && "The deadline passed.";
  return said(...OUTCOMES[outcome.kind], outcome.error ? `${outcome.error.kind}: ${outcome.error.message}` : outcome.reason || spent);
}
