// The foot of a request: its buttons, the form of a choice, and how it closed.
import { post, requestPath } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { moment, words } from "../lib/format.js";
import { form } from "../lib/forms.js";
import { note, section } from "../lib/parts.js";
import { canAct, me } from "../lib/session.js";
import { prose, visible } from "../lib/text.js";
import { argumentList } from "./call.js";
import { choicesFor } from "./choices.js";

// A press that was meant for what was here before must not land on this request.
const SETTLE_MS = 500;
const UNDECIDED = { expired: "Nobody decided it in time, so it counts as denied.", withdrawn: "Its run stopped before anyone decided it." };

function closing(decided, { word, tone }, won) {
  if (UNDECIDED[decided.decision]) return note(tone, words(word), UNDECIDED[decided.decision]);
  const what = `${word}${decided.by ? ` by ${decided.by}` : ""}`;
  const details = h(
    ".stack.tight",
    h("p.small.muted", moment(decided.at)),
    [decided.reason, decided.text].map((text) => text && prose(text)),
    decided.arguments && section("Edited to", argumentList(decided.arguments)),
    decided.remember.map((rule) => h("p", "Remembered ", h("code", visible(`${rule.act}:${rule.pattern}`)))),
  );
  return won ? note(tone, words(word), details) : note("warn", visible(`Already decided: ${what}.`), details);
}

/** `refresh` reads the request again, and `next` is a link to show once it has closed. */
export function decisionBar(request, { refresh, next }) {
  const status = h("div", { role: "status", tabindex: -1 });
  const controls = h("div");
  const node = h("footer.pad", controls, status);
  const forms = new Map();
  let sending = null;
  let closed = false;

  async function send(choice, details) {
    sending = post(`${requestPath(request.request_id)}/decision`, { decision: choice.decision, ...details });
    const ack = await sending;
    const won = ack.accepted || Boolean(ack.queued);
    if (ack.queued) fill(status, note("warn", "Queued", "No worker answered. The first valid decision sent before the request expires counts."));
    else if (ack.accepted && !closed) fill(status, note("good", "Sent"));
    await refresh();
    if (!won && !closed) throw new Error(ack.reason);
    if (ack.accepted) fill(controls);
    status.focus();
  }

  async function sendAtOnce(choice) {
    enable(false);
    fill(status);
    await send(choice).catch((error) => closed || fill(status, note("bad", null, error.message)));
    enable(true);
  }

  function open(choice, opener) {
    if (!forms.has(choice)) {
      const { body, read } = choice.fields(request);
      const cancel = () => {
        if (closed) return;
        fill(controls, bar);
        opener.focus();
      };
      const submit = async () => closed || send(choice, read());
      forms.set(choice, form({ body, action: choice.action ?? choice.name, style: choice.style, submit, cancel }));
    }
    fill(status);
    fill(controls, forms.get(choice)).querySelector("textarea, button").focus();
    node.scrollIntoView({ block: "nearest" });
  }

  const buttons = (canAct() ? choicesFor(request) : []).map((choice) => {
    const onclick = (event) => (choice.fields ? open(choice, event.currentTarget) : sendAtOnce(choice));
    return h(`button${choice.style ?? ""}`, { type: "button", "aria-keyshortcuts": choice.key, disabled: true, onclick }, choice.name);
  });
  const enable = (on) => buttons.forEach((button) => (button.disabled = !on));
  const bar = canAct() ? h(".row", buttons) : h("p.muted", "You are a viewer. An approver decides this.");
  fill(controls, bar);
  setTimeout(enable, SETTLE_MS, true);

  async function close({ decided, decided_display: display }) {
    if (closed) return;
    closed = true;
    // The news of a decision can overtake the answer to it.
    const ack = await sending?.catch(() => null);
    const mine = ack?.accepted || (ack?.queued && decided.by === me.name);
    const draft = !mine && controls.querySelector("form");
    if (draft) {
      for (const button of draft.querySelectorAll("button")) button.remove();
    } else {
      if (controls.contains(document.activeElement)) status.focus();
      fill(controls);
    }
    fill(status, h(".stack.tight", closing(decided, display, mine), next));
  }

  function press(key) {
    const button = buttons.find((each) => each.isConnected && each.getAttribute("aria-keyshortcuts") === key);
    button?.click();
    return Boolean(button);
  }

  return { node, close, press };
}
