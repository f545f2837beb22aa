import { accepts } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { field, form } from "./lib/forms.js";
import { note } from "./lib/parts.js";
import { keepToken } from "./lib/session.js";

/** `why` says what brought the person here. */
export function signIn(done, why) {
  async function submit({ secret, kept }) {
    if (!(await accepts(secret.trim()))) throw new Error("That token was not accepted. Check it and try again.");
    keepToken(secret.trim(), Boolean(kept));
    done();
  }
  const secret = h("input", { name: "secret", type: "password", required: true, autocomplete: "current-password" });
  const body = [
    field("Token", secret, "Use the one that outlast console printed, or ask whoever runs it."),
    h("label.row", h("input", { name: "kept", type: "checkbox" }), "Stay signed in on this device"),
  ];
  return h(".card.sign-in.stack", h("h1", "Sign in"), why && note("warn", null, why), form({ body, action: "Sign in", submit }));
}
