// The list of requests. A row only opens a request, so rows may come and go under a finger.
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { badge } from "../lib/parts.js";
import { href } from "../lib/routes.js";
import { oneLine } from "../lib/text.js";
import { gist, kindBadge } from "./call.js";
import { timeLeft } from "./request.js";

function state(request) {
  const { decided_display: decided, approved_by: approvers, queued } = request;
  if (decided) return badge(words(decided.word), decided.tone);
  if (queued?.length) return badge("Queued", "warn");
  return approvers ? badge("Needs more approvals", "info") : kindBadge(request);
}

export function queueRow(request, chosen) {
  const { decided_display: decided, request_id: id } = request;
  return h(
    decided ? "li.closed" : "li",
    h(
      "a",
      { href: href("inbox", id), "aria-current": id === chosen && "true" },
      h("strong.line", gist(request)),
      h("span.line.muted", oneLine(request.task)),
      h(
        "span.row.spread.small.muted",
        h("span.row.line", state(request), h("span.line", oneLine(request.asking_agent))),
        !decided && h("span.left", timeLeft(request)),
      ),
    ),
  );
}
