// What an approver can do to a run.
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { ask, field, textarea } from "../lib/forms.js";
import { button, toast } from "../lib/parts.js";
import { href } from "../lib/routes.js";
import { sendSignal } from "../lib/sent.js";
import { mayRun } from "../lib/session.js";
import { budgetFields, readBudget } from "../runs/fields.js";

const attachment = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split(",")[1] ?? "" });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

/** A button for each action that the run offers, and that is not queued already. `current` gives the run as it is now. */
export function actions(current, api, refresh) {
  async function send(what, body) {
    await sendSignal(current(), what, body);
    toast("Sent. It takes effect when a worker reads it.");
    refresh();
  }
  const signal = (what) => () => send(what, {}).catch((error) => toast(error.message));
  const message = () => field("Message", textarea("task"), "Optional. The model reads it next.");

  async function say({ text }, input) {
    const attachments = await Promise.all([...input.files].map(attachment));
    await send("messages", { text, attachments });
  }

  function messages() {
    const files = h("input", { type: "file", multiple: true });
    const hint = "A waiting run hears it at once, and an ended run resumes. It answers an open question.";
    ask("Send a message", {
      body: [field("Message", textarea("text", { required: true }), hint), field("Files", files, "Optional. Images, PDFs or text.")],
      action: "Send",
      submit: (values) => say(values, files),
    });
  }

  const steer = () =>
    ask("Steer the run", {
      body: field("Message", textarea("text", { required: true }), "The model reads it before its next turn."),
      action: "Send",
      submit: (values) => send("steer", values),
    });

  const cancel = () =>
    ask("Cancel this run?", {
      body: [h("p", "It makes no further model call, and its sub-agents stop too. It can be resumed later."), field("Reason", textarea("reason", { rows: 2 }), "Optional. It goes in the audit.")],
      action: "Cancel the run",
      style: ".danger",
      submit: ({ reason }) => send("cancel", { reason: reason || null }),
    });

  const resume = () =>
    ask("Resume the run", {
      body: [message(), budgetFields(current().info.run_id)],
      action: "Resume",
      submit: (values) => send("resume", { task: values.task || null, budget: readBudget(values) }),
    });

  async function forkWith(values) {
    const turn = values.turn === "" ? null : Number(values.turn);
    const sent = await api.post("/fork", { task: values.task || null, turn, budget: readBudget(values) });
    location.hash = href("runs", sent.run_id);
  }

  function fork() {
    const turn = h("input", { name: "turn", type: "number", min: 0, max: current().info.turns, placeholder: "The latest" });
    const hint = "A fork copies the record, and gets that turn's files in a folder of its own. It undoes no other side effect.";
    ask("Fork the run", { body: [field("After turn", turn, hint), message(), budgetFields(current().info.run_id)], action: "Fork", submit: forkWith });
  }

  const dialogs = { messages, steer, cancel, resume, fork };
  const { info, queued } = current();
  const allowed = info.actions.filter((name) => !["messages", "resume", "fork"].includes(name) || mayRun(info.agent));
  // Steering is for where a message cannot go: to a sub-agent, or from someone who may not resume the run.
  const offered = (name) => (name === "steer" ? !allowed.includes("messages") : !queued?.some((each) => each.signal === name));
  return allowed.filter(offered).map((name) => {
    const made = button(name === "messages" ? "Message" : words(name), dialogs[name] ?? signal(name), name === "cancel" ? ".danger" : "");
    made.toggleAttribute("data-acts", !dialogs[name]);
    return made;
  });
}
