import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask, field, textarea } from "../lib/forms.js";
import { href } from "../lib/routes.js";
import { isLimited, me } from "../lib/session.js";
import { budgetFields, readBudget, readLabels } from "./fields.js";

/** `agents` are names to suggest. */
export function startRun(agents) {
  async function submit({ agent, task, id, labels, ...rest }) {
    const sent = await post("runs", { agent: agent.trim(), task, id: id || null, labels: readLabels(labels), budget: readBudget(rest) });
    location.hash = href("runs", sent.run_id);
  }
  const body = [
    field("Agent", h("input", { name: "agent", required: true, list: "agents", autocomplete: "off" }), `One that a worker serves on the task queue "${me.task_queue}".`),
    h("datalist", { id: "agents" }, [...(me.agents ?? agents)].map((value) => h("option", { value }))),
    field("Task", textarea("task", { required: true, rows: 5 })),
    h(
      ".fields",
      (!isLimited() || me.label_keys.length > 0) && field("Labels", h("input", { name: "labels", placeholder: "key=value, …" })),
      !isLimited() && field("Run id", h("input", { name: "id", placeholder: "Generated" })),
    ),
    budgetFields(),
  ];
  ask("Start a run", { body, action: "Start", submit });
}
