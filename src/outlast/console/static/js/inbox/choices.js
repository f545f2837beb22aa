// What a person can do with each kind of request. A click sends a choice with no `fields` at once.
import { fill, h } from "../lib/dom.js";
import { field, textarea } from "../lib/forms.js";
import { parseExact } from "../lib/json.js";
import { json, hasUnseen } from "../lib/text.js";
import { button } from "../lib/parts.js";

function readJson(text, what) {
  try {
    return parseExact(text);
  } catch {
    throw new Error(`${what} must be JSON, such as 12, true, "some text" or {"name": [1, 2]}.`);
  }
}

/** A text field rewrites line ends and hides controls, so a string with either is edited as JSON. */
function argumentField([name, value]) {
  const plain = typeof value === "string" && !hasUnseen(value);
  const text = plain ? value : json(value);
  const rows = Math.min(14, text.split("\n").length + Math.floor(text.length / 200));
  const control = h("textarea.mono", { rows, spellcheck: "false", autocapitalize: "off" }, text);
  const read = () => [name, plain ? control.value : readJson(control.value, `The value of "${name}"`)];
  return { node: field(json(name).slice(1, -1), control, !plain && "As JSON."), read };
}

function editFields(request) {
  const each = Object.entries(request.arguments ?? {}).map(argumentField);
  let read = () => Object.fromEntries(each.map((one) => one.read()));
  function asJson() {
    let current = request.arguments ?? {};
    try {
      current = read();
    } catch {
      if (!confirm("A field is not valid JSON. Start again from the model's arguments?")) return;
    }
    const control = h("textarea.mono", { rows: 10, spellcheck: "false" }, json(current));
    read = () => readJson(control.value, "The arguments");
    fill(body, field("Arguments", control, "A JSON object. It replaces the model's."));
    control.focus();
  }
  const body = h(".stack", each.map((one) => one.node), h("div", button("Add or remove arguments", asJson, ".quiet.small")));
  return { body, read: () => ({ arguments: read() }) };
}

function rememberFields(request) {
  const rules = request.suggested_rules.filter((rule) => !hasUnseen(rule));
  const control = h("textarea.mono", { rows: Math.min(6, rules.length + 1), required: true, spellcheck: "false" }, rules.join("\n"));
  const hint = "One a line, such as write:src/**. Calls that match run without asking for the rest of this run.";
  const read = () => ({ remember: control.value.split("\n").filter((line) => line.trim()) });
  return { body: field("Rules to remember", control, hint), read };
}

const written = (name, label, hint, required = true) => () => {
  const control = textarea(name, { required });
  return { body: field(label, control, hint), read: () => ({ [name]: control.value || null }) };
};

const reason = written("reason", "Reason", "Optional. The model reads it.", false);
const approve = { key: "a", name: "Approve", decision: "approve", style: ".primary" };
const deny = { key: "d", name: "Deny", decision: "deny", style: ".danger", fields: reason };

const CHOICES = {
  approval: [
    approve,
    { key: "e", name: "Edit", action: "Approve edited call", decision: "approve", fields: editFields },
    { key: "r", name: "Remember", action: "Approve and remember", decision: "approve", fields: rememberFields, soft: true },
    deny,
  ],
  question: [{ key: "a", name: "Answer", action: "Send answer", decision: "answer", style: ".primary", fields: written("text", "Your answer") }],
  plan: [
    approve,
    { key: "e", name: "Revise", action: "Send back", decision: "revise", fields: written("text", "What should change") },
    deny,
  ],
  recovery: [
    { name: "Run it again", decision: "retry" },
    { name: "It completed", action: "Mark as completed", decision: "completed", fields: written("text", "Its result", "Optional. The model reads it in place of any late result.", false) },
    { name: "Abort", action: "Abort the call", decision: "abort", style: ".danger", fields: reason },
  ],
};

export const approves = (choice) => choice.decision === "approve" || choice.decision === "retry";

/** Those that could count. No remembered rule silences a firm request, or stands in for named approvers. */
export function choicesFor(request) {
  const refused = (choice) => (choice.soft && (request.firm || request.required)) || (approves(choice) && !choice.fields && !request.waits_for_me);
  return request.cannot_decide ? [] : CHOICES[request.kind].filter((choice) => !refused(choice));
}
