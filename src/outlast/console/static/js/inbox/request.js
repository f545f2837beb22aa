// One request, with all that a person needs to decide it. Nothing in it is cut or folded.
import { h, redraw } from "../lib/dom.js";
import { ago, left, secondsUntil } from "../lib/format.js";
import { badge, facts, labels, note, section } from "../lib/parts.js";
import { href } from "../lib/routes.js";
import { block, diff, prose, visible } from "../lib/text.js";
import { argumentList, kindBadge, title, touched } from "./call.js";
import { decisionBar } from "./decide.js";

const SOON_SECONDS = 3600;

export function timeLeft(request) {
  const soon = secondsUntil(request.expires_at) < SOON_SECONDS;
  return soon ? badge(left(request.expires_at), "bad") : left(request.expires_at);
}

function head(request) {
  const asker = request.run_id === request.root_id ? request.agent : `${request.asking_agent}, a sub-agent of ${request.agent}`;
  const link = h("a", { href: href("runs", request.run_id) }, visible(request.run_id));
  return [
    h(".row.spread", h(".row", h("h2", title(request)), kindBadge(request)), !request.decided && h("span.muted", timeLeft(request))),
    h(".row.muted", h("span", visible(asker), " asked ", ago(request.opened_at), " in ", link), labels(request.labels)),
  ];
}

function taint({ taint: read }) {
  const flags = [read.private && badge("Private data"), read.untrusted && badge("Untrusted content", "warn")];
  return read.private || read.untrusted ? h(".row", flags) : "Nothing private or untrusted";
}

function body(request) {
  const task = section("Task", prose(request.task));
  if (request.kind === "question" || request.kind === "plan") {
    const words = h(".block.words", visible(request.text ?? ""));
    return [task, section(request.kind === "plan" ? "Plan" : "Question", words), facts(["Has read", taint(request)])];
  }
  const subjects = touched(request).map((each) => h("p.mono.prose", visible(`${each.act}:${each.target}`)));
  const armed = request.taint.private && request.taint.untrusted;
  return [
    task,
    facts(
      ["Why it asks", prose(request.reason)],
      ["Rule", request.rule && h("code", visible(request.rule))],
      ["Touches", subjects.length && subjects],
      ["Has read", taint(request)],
    ),
    armed && note("warn", "Check what this call sends", "A stranger's text may be steering a model that knows something private."),
    request.text && section("Note", block(request.text)),
    request.preview && section("What would change", diff(request.preview)),
    section("Arguments", argumentList(request.arguments)),
  ];
}

export function requestCard(first, options) {
  const [top, middle, bar] = [h("header.pad.stack.tight"), h(".pad.stack"), decisionBar(first, options)];
  function update(request) {
    redraw(top, Boolean(request.decided), () => head(request));
    redraw(middle, touched(request).map((each) => each.target), () => body(request));
    bar.update(request);
  }
  update(first);
  const node = h("article.card.request", { "aria-label": title(first), tabindex: -1 }, top, middle, bar.node);
  return { ...bar, node, update };
}
