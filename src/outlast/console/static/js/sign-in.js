import { get } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { field, form } from "./lib/forms.js";
import { forgetToken, keepToken } from "./lib/session.js";

export function signIn(done) {
  async function submit({ secret, kept }) {
    keepToken(secret.trim(), Boolean(kept));
    try {
      await get("me");
    } catch (error) {
      forgetToken();
      throw error.status === 401 ? new Error("That token was not accepted. Check it and try again.") : error;
    }
    done();
  }
  const secret = h("input", { name: "secret", type: "password", required: true, autocomplete: "current-password" });
  const body = [
    field("Token", secret, "Use the one that outlast console printed, or ask whoever runs it."),
    h("label.row", h("input", { name: "kept", type: "checkbox" }), "Stay signed in on this device"),
  ];
  return h(".card.sign-in.stack", h("h1", "Sign in"), form({ body, action: "Sign in", submit }));
}
