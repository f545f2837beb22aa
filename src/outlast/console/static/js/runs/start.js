import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask, field, textarea } from "../lib/forms.js";
import { href } from "../lib/routes.js";
import { isLimited, me } from "../lib/session.js";
import { budgetFields, readBudget, readLabels } from "./fields.js";
import { nextLabels, suggestions } from "./suggest.js";

export function startRun() {
  const suggest = suggestions();
  async function submit({ agent, task, id, labels, ...rest }) {
    const sent = await post("runs", { agent: agent.trim(), task, id: id || null, labels: readLabels(labels), budget: readBudget(rest) });
    location.hash = href("runs", sent.run_id);
  }
  const body = [
    suggest(field("Agent", h("input", { name: "agent", required: true }), `One that a worker serves on the task queue "${me.task_queue}".`), ({ agents }) => me.agents ?? agents),
    field("Task", textarea("task", { required: true, rows: 5 })),
    h(
      ".fields",
      (!isLimited() || me.label_keys.length > 0) && suggest(field("Labels", h("input", { name: "labels", placeholder: "key=value, …" })), nextLabels),
      !isLimited() && field("Run id", h("input", { name: "id", placeholder: "Generated" })),
    ),
    budgetFields(),
  ];
  ask("Start a run", { body, action: "Start", submit });
}
