// Signs in, then shows the page that the address names.
import { healthPage } from "./health/page.js";
import { drafts, inboxPage } from "./inbox/page.js";
import { accepts, get } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { live } from "./lib/live.js";
import { button, empty, failure, loading, toast } from "./lib/parts.js";
import { currentRoute, href } from "./lib/routes.js";
import { watchSent } from "./lib/sent.js";
import { forgetToken, keepToken, me, takeToken, token } from "./lib/session.js";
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
    live({ load: () => get("inbox", { limit: 1 }), draw: ({ total }) => showCount(total), signal, seconds: 3 });
  }
}

function reset() {
  session?.abort();
  leave();
  drafts.clear();
  showIdentity((signedIn = false));
  showCount(0);
}

function askForToken(why) {
  reset();
  showPage(null, "Sign in");
  fill(main, signIn(() => start(), why)).querySelector("input").focus();
}

/** The console does not know this token. The device may keep another that it does. */
function refused(secret, why) {
  forgetToken(secret);
  return token() ? start() : askForToken(why ?? (secret && "Your token is no longer accepted. Sign in again."));
}

/** `offered` is a token from a link. It replaces the one that is kept only once the console has accepted it. */
async function start(offered = null) {
  reset();
  fill(main, loading());
  let why;
  try {
    if (offered !== null && (await accepts(offered))) keepToken(offered);
    else if (offered !== null) why = "The token in that link was not accepted. It may be from an earlier start of the console.";
    Object.assign(me, await get("me"));
  } catch (error) {
    if (error.status === 401 && !error.expired) return refused(token(), why);
    return fill(main, failure(error, !error.expired && button("Try again", () => start(offered))));
  }
  if (why) toast(`${why} You are signed in as ${me.name}.`);
  showIdentity((signedIn = true));
  session?.abort();
  session = new AbortController();
  watchSent(session.signal);
  navigate();
}

addEventListener("hashchange", () => {
  const offered = takeToken();
  if (offered !== null) start(offered);
  else if (signedIn) navigate();
});
addEventListener("signedout", () => signedIn && askForToken());
addEventListener("refused", ({ detail }) => signedIn && refused(detail));
addEventListener("renamed", ({ detail }) => signedIn && (toast(detail), start()));
start(takeToken());
