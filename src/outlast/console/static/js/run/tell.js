// Each kind of entry as `{word, tone, line, body}`. A `minor` one shows only in the detailed timeline.
import { h } from "../lib/dom.js";
import { count, dotted, duration, moment, money, number, tokensOf, words } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { block, folded, json, visible } from "../lib/text.js";
import { DECIDED, endingOf } from "../lib/states.js";

const SPEAKERS = { summary: "Summary", review: "Review", step_judge: "Judge" };
const EFFECTS = { allow: "Allowed", ask: "Asks", deny: "Refused" };
const BOXES = { pending: "[ ]", in_progress: "[>]", done: "[x]" };

const told = (word, tone, line, ...body) => ({ word, tone, line, body });
const minor = (word, line) => ({ ...told(word, "plain", line), minor: true });
const text = (given) => given && folded(given);
const code = (given) => given && folded(given, block);
const link = (id) => h("a", { href: href("runs", id) }, visible(id));
const attempt = (entry) => entry.attempt > 1 && `attempt ${entry.attempt}`;
const signed = (e) => [e.by && `by ${e.by}`, e.via && `via ${e.via}`, e.reason && `(${e.reason})`].filter(Boolean).join(" ");
const spend = (e) => (e.usage ? dotted(count(tokensOf(e.usage), "token"), e.cost_usd != null && money(e.cost_usd)) : "usage unknown");
const wait = (entry, until) => duration((Date.parse(until) - Date.parse(entry.at)) / 1000);

function checked({ verdict, results, breach, sent_back }) {
  if (!verdict) return told("Check", "good", "The answer fits its type");
  const all = Object.entries(results);
  const failed = all.filter(([, each]) => !each.passed).length;
  const line = verdict.passed ? `${count(all.length, "check")} passed` : `${failed} of ${all.length} failed`;
  const body = all.map(([name, each]) => `${name}: ${each.passed ? "passed" : "failed"}. ${each.reason}`).join("\n");
  return told("Check", verdict.passed ? "good" : "bad", breach ? "A seal was breached" : dotted(line, sent_back && "sent back to the model"), code(body));
}

function judged({ attempted, revise }) {
  if (!attempted) return "Not judged, for lack of budget";
  return { true: "The judge says revise", false: "The judge accepts", null: "The judge gave no verdict" }[revise ?? null];
}

const TELLERS = {
  started: (e) => told(e.segment === 1 ? "Started" : "Resumed", "plain", `${e.agent} on ${e.model ?? "no model"}`, text(e.task)),
  prepared: (e) => (e.seals.length ? told("Sealed", "plain", count(Object.keys(e.contract).length, "file")) : minor("Workspace", e.workspace ?? "None")),
  model_call: (e) => minor("Model", dotted(e.model, e.purpose !== "turn" && words(e.purpose), attempt(e))),
  reply: (e) => told(SPEAKERS[e.purpose] ?? "Reply", "info", spend(e), text(e.text), text(e.refusal), e.calls.map((call) => code(`${call.name} ${call.arguments}`))),
  no_reply: (e) =>
    e.retry_at
      ? told("Retry", "warn", `In ${wait(e, e.retry_at)}, after ${e.error.kind}: ${e.error.message}`)
      : told("No reply", "bad", `${e.error.kind}: ${e.error.message}`, text(e.text)),
  call: (e) => ({ ...told(EFFECTS[e.ruling.effect], e.ruling.effect === "deny" ? "bad" : "plain", `${e.tool}: ${e.ruling.reason}`), minor: e.ruling.effect !== "deny" }),
  dispatch: (e) => minor("Running", dotted(e.tool, attempt(e))),
  result: (e) => told(e.status === "ok" ? "Result" : words(e.status), e.status === "ok" ? "good" : "bad", dotted(e.tool, e.untrusted && "untrusted", e.media?.length && count(e.media.length, "attachment")), code(e.text)),
  late_result: (e) => told("Late", "warn", `${e.tool} finished after all (${e.status})`, code(e.text)),
  request: ({ request }) => told("Request", "warn", `${words(request.kind)}: ${request.reason}`, text(request.text)),
  decision: (e) =>
    told(...DECIDED[e.decision], signed(e), text(e.text), e.arguments && code(`Edited to ${json(e.arguments)}`), e.remember.map((rule) => code(`Remember ${rule.act}:${rule.pattern}`))),
  steer: (e) => told("Steered", "info", signed(e), text(e.text)),
  heard: () => minor("Heard", "The model reads the steering"),
  pause: (e) => told("Paused", "warn", signed(e)),
  unpause: (e) => told("Unpaused", "plain", signed(e)),
  wake: (e) => told("Woken", "plain", signed(e)),
  stop: (e) => told("Stopping", "warn", `${words(e.cause)} ${signed(e)}`),
  ignored_signal: (e) => told("Ignored", "warn", `${e.signal} signal: ${e.reason}`, code(e.payload)),
  notice: (e) => told(e.cause ? "Stuck" : e.quiet ? "Noted" : "Notice", e.cause ? "bad" : "warn", words(e.guard), text(e.text)),
  todo: ({ steps }) =>
    told("To do", "plain", `${steps.filter((step) => step.status === "done").length} of ${count(steps.length, "step")} done`, code(steps.map((step) => `${BOXES[step.status]} ${step.text}`).join("\n"))),
  step_escalation: (e) => told("Doubt", "warn", judged(e), text(`Step "${e.step}": ${e.why}`)),
  check: checked,
  seal_breach: (e) => told("Breach", "bad", e.description),
  homeostat: ({ conditions }) => minor("Machine", `Load ${number(conditions.load)}, ${count(conditions.waiting_requests, "request")} waiting`),
  sleep: (e) => told("Sleeping", "plain", `${e.tool} for ${wait(e, e.until)}, until ${moment(e.until)}`, text(e.reason)),
  spawn: (e) => told("Spawned", "info", link(e.run_id), text(e.task)),
  join: (e) => told("Joined", "info", h("span", link(e.run_id), ` · ${spend(e)}`)),
  compaction: (e) => told("Compacted", "plain", `${number(e.tokens_before)} to ${count(e.tokens_after, "token")}`, text(e.summary)),
  taint: ({ taint }) => told("Tainted", "warn", `The tree has read ${Object.keys(taint).filter((flag) => taint[flag]).join(" and ")} data`),
  forked: (e) => told("Forked", "plain", h("span", "From ", link(e.source), `, after turn ${e.turn}`)),
  ended: (e) => told("Ended", endingOf(e.result).tone, `${endingOf(e.result).word} after ${count(e.summary.turns, "turn")}`),
};

export const tell = (entry) => TELLERS[entry.kind]?.(entry) ?? minor(words(entry.kind), "");
