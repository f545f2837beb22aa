// Signs in, then shows the page that the address names.
import { healthPage } from "./health/page.js";
import { inboxPage } from "./inbox/page.js";
import { get } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { live } from "./lib/live.js";
import { button, empty, failure, loading, toast } from "./lib/parts.js";
import { currentRoute, href } from "./lib/routes.js";
import { watchSent } from "./lib/sent.js";
import { forgetToken, me, takeToken } from "./lib/session.js";
import { runPage } from "./run/page.js";
import { runsPage } from "./runs/page.js";
import { showCount, showIdentity, showPage } from "./shell.js";
import { signIn } from "./sign-in.js";

const main = document.querySelector("main");
const missing = () => ({ node: h(".card", empty("No such page", "Check the address.", h("a.button", { href: href("inbox") }, "Go to the inbox"))) });

let signedIn = false;
let shown = null;
let session = null;

function pageFor({ page, id }) {
  if (page === "inbox") return ["Inbox", inboxPage];
  if (page === "runs") return id ? [id, runPage] : ["Runs", runsPage];
  return page === "health" ? ["Health", healthPage] : ["Not found", missing];
}

function leave() {
  shown?.controller.abort();
  shown = null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** A page is `{node, update?}`. One with `update` stays while the rest of its address changes. */
function navigate() {
  const route = currentRoute();
  if (shown?.page === route.page && shown.update) return shown.update(route);
  leave();
  const [name, open] = pageFor(route);
  const controller = new AbortController();
  const { signal } = controller;
  shown = { ...open(route, signal), page: route.page, controller };
  showPage(route.page, name);
  fill(main, shown.node).focus({ preventScroll: true });
  scrollTo(0, 0);
  if (route.page !== "inbox") {
    live({ load: () => get("inbox", { limit: 1 }), draw: ({ total }) => showCount(total), signal, seconds: 5 });
  }
}

function reset() {
  session?.abort();
  leave();
  showIdentity((signedIn = false));
  showCount(0);
}

function askForToken() {
  reset();
  forgetToken();
  showPage(null, "Sign in");
  fill(main, signIn(start)).querySelector("input").focus();
}

async function start() {
  reset();
  fill(main, loading());
  try {
    Object.assign(me, await get("me"));
  } catch (error) {
    return error.status === 401 ? askForToken() : fill(main, failure(error, button("Try again", start)));
  }
  showIdentity((signedIn = true));
  session?.abort();
  session = new AbortController();
  watchSent(session.signal);
  navigate();
}

addEventListener("hashchange", () => (takeToken() ? start() : signedIn && navigate()));
addEventListener("signedout", () => signedIn && askForToken());
addEventListener("renamed", ({ detail }) => signedIn && (toast(detail), start()));
takeToken();
start();
