// How a run ended: its verdict, its answer and its receipt.
import { fill, h } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { button, facts, note, panel, section } from "../lib/parts.js";
import { block, folded, json, prose, visible } from "../lib/text.js";

function receipt(result, api) {
  const status = h("div", { role: "status", hidden: true });
  const say = (...said) => (fill(status, note(...said)).hidden = false);
  const guarded = (act) => () => act().catch((error) => say("bad", null, error.message));

  async function download() {
    const url = URL.createObjectURL(new Blob([`${json(await api.get("/receipt"))}\n`], { type: "application/json" }));
    h("a", { href: url, download: `${result.run_id}.receipt.json` }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  }

  async function verify() {
    say("plain", null, "Reading every entry…");
    const found = await api.get("/verify");
    if (found.ok) say("good", "The record is intact", `${found.entries.toLocaleString("en")} entries hash to `, h("code", found.head));
    else say("bad", "The record is broken", prose(found.problem));
  }

  return [h(".row", button("Download receipt", guarded(download)), button("Verify the record", guarded(verify))), status];
}

const MAX_DECISIONS = 200;

/** Who closed each request, from the receipt. One that needed several people lists them all. */
function decisions(api) {
  const node = h("div", { hidden: true });
  const row = ({ tool, kind, decision, edited, by, approved_by: approvers = [] }) => {
    const others = approvers.filter((name) => name !== by);
    const approved = ["approve", "retry"].includes(decision);
    const who = approved && approvers.length ? approvers.join(", ") : by;
    const text = `${words(decision)}${edited && approved ? ", with an edit" : ""}${who ? `: ${who}` : ""}`;
    return [visible(tool ?? kind), visible(!approved && others.length ? `${text}, after approval by ${others.join(", ")}` : text)];
  };
  function draw(approvals) {
    const rest = approvals.length > MAX_DECISIONS && h("p.muted", "The receipt has the rest.");
    fill(node, section("Decisions", facts(...approvals.slice(0, MAX_DECISIONS).map(row)), rest)).hidden = !approvals.length;
  }
  api.get("/approvals").then(draw, (error) => (fill(node, note("bad", null, error.message)).hidden = false));
  return node;
}

function contract(hashes = {}) {
  const files = Object.entries(hashes);
  const rows = () => facts(...files.slice(0, 200).map(([path, hash]) => [h("code", hash.slice(0, 12)), h("code", visible(path))]));
  return files.length > 0 && h("details", h("summary", count(files.length, "sealed file")), rows(), files.length > 200 && h("p.muted", "The receipt has the rest."));
}

export function ending({ result, result_display: display }, api) {
  const { outcome, stats } = result;
  const why = display.text || display.headline;
  const text = outcome.text ?? outcome.last_text;
  return panel(
    "Outcome",
    note(display.tone, words(display.word), why && folded(why)),
    stats.ended_on_failed_call && note("warn", null, "The model's last tool call had failed."),
    outcome.output != null ? section("Answer", folded(json(outcome.output), block)) : text && section(outcome.kind === "done" ? "Answer" : "Last said", folded(text)),
    contract(outcome.contract),
    decisions(api),
    receipt(result, api),
  );
}
