// The bar at the top, and the tab's title.
import { fill, h } from "./lib/dom.js";
import { number } from "./lib/format.js";
import { badge, button, labels } from "./lib/parts.js";
import { canAct, forgetToken, me, token } from "./lib/session.js";

const nav = document.querySelector(".top nav");
let [title, waiting] = ["Outlast", 0];

function retitle() {
  document.title = `${waiting ? `(${waiting}) ` : ""}${title}`;
}

export function showCount(total) {
  waiting = total;
  document.getElementById("count").textContent = total ? number(total) : "";
  retitle();
}

export function showPage(page, name) {
  for (const link of nav.children) link.ariaCurrent = link.hash === `#/${page}` ? "page" : null;
  title = `${name} · Outlast`;
  retitle();
}

function signOut() {
  forgetToken();
  dispatchEvent(new Event("signedout"));
}

export function showIdentity(signedIn) {
  nav.hidden = !signedIn;
  const limits = h("span.row.wide-only", labels(me.labels ?? {}));
  const parts = [limits, h("span.name", { title: [me.name, ...(me.roles ?? [])].join(", ") }, me.name), !canAct() && badge("Viewer"), token() && button("Sign out", signOut, ".quiet")];
  fill(document.getElementById("who"), signedIn && parts);
}
