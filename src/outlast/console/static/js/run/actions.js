// What an approver can do to a run.
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { ask, field, textarea } from "../lib/forms.js";
import { button, toast } from "../lib/parts.js";
import { href } from "../lib/routes.js";
import { budgetFields, readBudget } from "../runs/fields.js";

const NEWS = { pause: "The run holds after its current step.", unpause: "The run goes on.", wake: "The tool is called again now." };

/** A button for each action that the API says the run offers. `current` gives the run as it is now. */
export function actions(current, api, refresh) {
  async function send(what, body, news) {
    await api.post(`/${what}`, body);
    toast(news);
    refresh();
  }
  const signal = (what) => () => send(what, {}, NEWS[what] ?? "Sent.").catch((error) => toast(error.message));
  const message = () => field("Message", textarea("task"), "Optional. The model reads it next.");

  const steer = () =>
    ask("Steer the run", {
      body: field("Message", textarea("text", { required: true }), "The model reads it before its next turn."),
      action: "Send",
      submit: (values) => send("steer", values, "Message sent."),
    });

  const cancel = () =>
    ask("Cancel this run?", {
      body: [h("p", "It makes no further model call, and its sub-agents stop too. It can be resumed later."), field("Reason", textarea("reason", { rows: 2 }), "Optional. It goes in the audit.")],
      action: "Cancel the run",
      style: ".danger",
      submit: ({ reason }) => send("cancel", { reason: reason || null }, "The run is stopping."),
    });

  const resume = () =>
    ask("Resume the run", {
      body: [message(), budgetFields()],
      action: "Resume",
      submit: (values) => send("resume", { task: values.task || null, budget: readBudget(values) }, "It goes on once a worker takes it up."),
    });

  async function forkWith(values) {
    const turn = values.turn === "" ? null : Number(values.turn);
    const sent = await api.post("/fork", { task: values.task || null, turn, budget: readBudget(values) });
    location.hash = href("runs", sent.run_id);
  }

  function fork() {
    const turn = h("input", { name: "turn", type: "number", min: 0, max: current().turns, placeholder: "The latest" });
    const hint = "A fork copies the record. It does not rewind files or undo side effects.";
    ask("Fork the run", { body: [field("After turn", turn, hint), message(), budgetFields()], action: "Fork", submit: forkWith });
  }

  const dialogs = { steer, cancel, resume, fork };
  return current().actions.map((name) => button(words(name), dialogs[name] ?? signal(name), name === "cancel" ? ".danger" : ""));
}
