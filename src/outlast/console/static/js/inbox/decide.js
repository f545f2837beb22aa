// The foot of a request: its buttons, the form of a choice, and where the request stands.
import { fill, h, redraw } from "../lib/dom.js";
import { DOUBLE_TAP_MS, form } from "../lib/forms.js";
import { note } from "../lib/parts.js";
import { markOf, sendDecision } from "../lib/sent.js";
import { me } from "../lib/session.js";
import { prose, visible } from "../lib/text.js";
import { gist } from "./call.js";
import { approves, choicesFor } from "./choices.js";
import { standing } from "./standing.js";

/** Writing has spaces and line ends in it, so neither presses a button that decides. */
function ignoreTyping(event) {
  if ([" ", "Enter"].includes(event.key) && event.target.matches("[data-acts]")) event.preventDefault();
}

/** `refresh` reads the request again, `show` goes to another, and `next` gives a button to move on with. */
export function decisionBar(request, { refresh, show, next }) {
  const [stands, controls, problem] = [h(".stack.tight", { role: "status", tabindex: -1 }), h("div"), h("div", { role: "alert" })];
  const [bar, onward] = [h("fieldset.row"), h("div")];
  const node = h("footer.pad", stands, controls, problem, onward);
  const forms = new Map();
  let [opened, ack, sending, timer] = [null, null, false, null];

  /** A press that was meant for what was here before must not decide, so the buttons wait a moment. */
  function settle() {
    const buttons = controls.querySelector("fieldset");
    clearTimeout(timer);
    if (!buttons) return;
    buttons.disabled = true;
    timer = setTimeout(() => (buttons.disabled = sending), DOUBLE_TAP_MS);
  }

  function leaveForm() {
    if (request.decided || !opened) return;
    opened = null;
    fill(controls, bar);
    settle();
    stands.focus({ preventScroll: true });
  }

  async function send(choice, details) {
    if (sending || request.decided) return;
    sending = true;
    if (!opened) stands.focus({ preventScroll: true });
    settle();
    fill(problem);
    try {
      const body = { decision: choice.decision, ...details };
      const answer = await sendDecision(request, body, gist(request), () => node.isConnected);
      ack = { ...answer, mark: markOf(body) };
      await refresh();
      if (!ack.accepted && !ack.queued) throw new Error(ack.reason);
      forms.delete(choice);
      leaveForm();
      if (node.isConnected && ack.open_request && ack.open_request !== request.request_id) show(ack.open_request, ack.reason);
    } catch (error) {
      // A closed request says for itself what came first, and so does a refusal on its record.
      if (!request.decided && request.refused.at(-1)?.reason !== error.message) fill(problem, note("bad", null, prose(error.message)));
    } finally {
      sending = false;
      update(request);
      settle();
    }
  }

  function formFor(choice) {
    const action = choice.action ?? choice.name;
    const { body, read } = choice.fields?.(request) ?? { body: h("p", h("strong", `${action}?`), " ", gist(request)) };
    const hint = h("span.small.muted", "Recorded as ", visible(me.name), h("span.wide-only", ". Ctrl Enter sends."));
    const made = form({ body, action, hint, style: choice.style, submit: () => send(choice, read?.()), cancel: leaveForm });
    made.tabIndex = -1;
    for (const kind of ["keydown", "keyup"]) made.addEventListener(kind, ignoreTyping);
    return made;
  }

  /** A key that opens an approving form may be the start of a word, so the rest must not land in a field. */
  function open(choice, clicked) {
    if (!forms.has(choice)) forms.set(choice, formFor(choice));
    const made = forms.get((opened = choice));
    fill(problem);
    fill(controls, made);
    settle();
    (((clicked || !approves(choice)) && made.querySelector("textarea")) || made).focus();
    node.scrollIntoView({ block: "nearest" });
  }

  function choiceButton(choice) {
    const onclick = ({ detail: clicked }) => (clicked && !choice.fields ? send(choice) : open(choice, clicked));
    return h(`button${choice.style ?? ""}`, { type: "button", "aria-keyshortcuts": choice.key, "data-acts": !choice.fields, onclick }, choice.name);
  }

  function close() {
    // What was typed and lost stays on show, to be copied.
    if (opened?.fields && !ack?.accepted && !ack?.queued) return controls.querySelector("fieldset")?.remove();
    if (controls.contains(document.activeElement)) stands.focus();
    fill(controls);
  }

  function update(latest) {
    request = latest;
    const choices = choicesFor(request);
    redraw(bar, choices, () => (choices.length ? choices.map(choiceButton) : h("p.muted", visible(request.cannot_decide))));
    // The news of a decision can overtake the answer to it.
    if (sending && request.decided) return;
    const before = stands.textContent;
    redraw(stands, [request.decided, request.approved_by, request.queued, request.refused, ack], () => standing(request, ack));
    if (stands.textContent !== before) settle();
    if (request.decided) close();
    redraw(onward, Boolean(request.decided || ack?.accepted || ack?.queued), () => (request.decided || ack?.accepted || ack?.queued) && next());
  }

  function press(key) {
    const choice = !request.decided && !sending && choicesFor(request).find((each) => each.key === key);
    if (choice) open(choice, false);
    return Boolean(choice);
  }

  function disarm() {
    const armed = Boolean(opened && approves(opened) && !request.decided && controls.contains(document.activeElement));
    if (armed) leaveForm();
    return armed;
  }

  fill(controls, bar);
  return { node, update, press, disarm, settle, hasDraft: () => sending || [...forms.keys()].some((choice) => choice.fields) };
}
