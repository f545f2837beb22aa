// Where a request stands: who has approved, what is queued or was refused, and how it closed.
import { h } from "../lib/dom.js";
import { moment, words } from "../lib/format.js";
import { note, section } from "../lib/parts.js";
import { href } from "../lib/routes.js";
import { markOf, queuedNote, sentInWords } from "../lib/sent.js";
import { me } from "../lib/session.js";
import { prose, visible } from "../lib/text.js";
import { argumentList } from "./call.js";

const NAMES = new Intl.ListFormat("en");
const EXPIRED = {
  question: "Nobody answered in time, so the model goes on without an answer.",
  recovery: "Nobody decided it in time. The call is not run again, and it may have taken effect. Check whether it did.",
};

function progress({ needs_display: needs, approved_by: approvers }) {
  const so = approvers ? `${NAMES.format(approvers)} ${approvers.length > 1 ? "have" : "has"} approved so far.` : "Nobody has approved yet.";
  return needs && note("info", visible(`Still needs ${needs}`), prose(so));
}

function closing({ kind, decided, decided_display: { word, tone }, approved_by: earlier = [], replaced_by: successor }, won) {
  if (decided.decision === "expired") return note(tone, words(word), EXPIRED[kind] ?? "Nobody decided it in time, so it counts as denied.");
  if (decided.decision === "withdrawn") return note(tone, words(word), prose(decided.text ?? "Its run stopped before anyone decided it."));
  const all = ["approve", "retry"].includes(decided.decision) ? [...earlier, decided.by] : [decided.by];
  const what = `${word}${decided.by ? ` by ${NAMES.format(all)}` : ""}`;
  const details = h(
    ".stack.tight",
    h("p.small.muted", moment(decided.at)),
    [decided.reason, decided.text].map((text) => text && prose(text)),
    decided.arguments && section("Edited to", argumentList(decided.arguments)),
    decided.remember.map((rule) => h("p", "Remembered ", h("code", visible(`${rule.act}:${rule.pattern}`)))),
    successor && h("p", "It has not run. ", h("a", { href: href("inbox", successor) }, "Open the request for the edited call")),
  );
  return won ? note(tone, visible(words(what)), details) : note("warn", visible(`Already decided: ${what}.`), details);
}

/** `ack` answered the last decision sent from here. A queued one has not won until the record says so. */
export function standing(request, ack) {
  const { decided, queued, refused } = request;
  const won = Boolean(ack?.accepted || ack?.queued) && decided?.by === me.name && markOf(decided) === ack.mark;
  const rows = refused.map((each) => h("p.prose", sentInWords(each), ". ", visible(each.reason)));
  return [
    decided ? closing(request, won) : [progress(request), queuedNote(queued, (each) => each.arguments && argumentList(each.arguments))],
    rows.length > 0 && note("bad", "Did not count", h(".stack.tight", rows)),
  ];
}
