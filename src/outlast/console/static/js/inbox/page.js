// The inbox. Only a person changes which request is on show: one that closes stays, and says how it closed.
import { get, requestPath } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { announce, button, empty, failure, loading, toast } from "../lib/parts.js";
import { href, rewrite } from "../lib/routes.js";
import { canAct } from "../lib/session.js";
import { showCount } from "../shell.js";
import { listen, showKeys } from "./keys.js";
import { queueRow } from "./queue.js";
import { requestCard } from "./request.js";

const narrow = matchMedia("(max-width: 760px)");
const MINE = "outlast.mine";
const inCallOrder = (a, b) => Date.parse(a.opened_at) - Date.parse(b.opened_at) || (a.run_id === b.run_id ? a.call - b.call : 0);

/** The requests that were left with a form begun, by id. They outlast the page, but not the sign-in. */
export const drafts = new Map();

async function loadInbox(pages, mine) {
  let inbox = await get("inbox", { mine });
  for (let page = 1; page < pages && inbox.next; page++) {
    const more = await get("inbox", { mine, cursor: inbox.next });
    inbox = { ...more, requests: [...inbox.requests, ...more.requests] };
  }
  return { ...inbox, pages };
}

export function inboxPage(route, signal) {
  const [summary, list, pane, content] = [h("p.muted"), h("nav.card.queue", { "aria-label": "Requests" }), h("div"), h("div", loading())];
  const back = h("a.back", { href: href("inbox") }, "‹ All requests");
  const layout = h(".inbox", list, h(".pane", back, pane));
  const clear = h(".card", empty("Nothing is waiting for you", "When an agent needs an approval or an answer, it shows up here by itself.", h("a.button", { href: href("runs") }, "See the runs")));
  const mine = h("input", { type: "checkbox", checked: canAct() && sessionStorage.getItem(MINE) === "true", onchange: filter });
  const tools = h(".row", canAct() && h("label.row", mine, "Waiting for me"), button("Keyboard shortcuts", showKeys, ".quiet.wide-only"));
  const node = h(".inbox-page", h(".page-head", h("div", h("h1", "Inbox"), summary), tools), content);
  let inbox = null;
  let pages = 1;
  let chosen = null;
  // The request that `j` was pressed on, while the page after it loads.
  let leaving = null;

  function filter() {
    sessionStorage.setItem(MINE, mine.checked);
    rewrite(href("inbox"));
    [inbox, pages] = [null, 1];
    choose(null);
    refresh();
  }

  /** The request on show has a row even when the list lacks it, and its own reading is the fresher. */
  function rows() {
    const own = chosen?.request;
    if (!own) return inbox.requests;
    if (inbox.requests.some((each) => each.request_id === chosen.id)) return inbox.requests.map((each) => (each.request_id === chosen.id ? own : each));
    const before = inbox.requests.findIndex((each) => inCallOrder(each, own) > 0);
    return inbox.requests.toSpliced(before < 0 ? Infinity : before, 0, own);
  }

  function drawList() {
    if (!inbox) return;
    const all = rows();
    const wanted = all.length || chosen ? layout : clear;
    if (content.firstChild !== wanted) fill(content, wanted);
    node.classList.toggle("alone", all.length < 2);
    const more = () => h("p", button(`Show more of ${number(inbox.total)}`, () => (pages++, refresh()), ".quiet"));
    redraw(list, [all.map((each) => [each.request_id, each.decided, each.approved_by, each.queued?.length]), chosen?.id, inbox.next && inbox.total], () => [
      h("ol", all.map((each) => queueRow(each, chosen?.id))),
      inbox.next && more(),
      !all.length && h("p.muted", "No open requests."),
    ]);
  }

  function showCard(view, request) {
    // A draft's card may come from an earlier visit to the inbox, so it acts through its view.
    Object.assign(view, { request, go, move, reload: () => sync(view).then(() => void refresh()) });
    const next = () => button("Next request", () => view.move(1, true), ".next");
    const show = (id, why) => (view.go(id), toast(why));
    if (view.card) view.card.update(request);
    else view.card = requestCard(request, { refresh: () => view.reload(), show, next });
    if (view !== chosen || pane.contains(view.card.node)) return;
    fill(pane, view.card.node);
    view.card.settle();
    if (view.focus) view.card.node.focus({ preventScroll: true });
  }

  /** The list caps long requests, drops closed ones and may lag, so the one on show is read by itself. */
  async function sync(view) {
    const turn = (view.asked = (view.asked ?? 0) + 1);
    try {
      const request = await get(requestPath(view.id));
      if (turn < view.answered) return;
      view.answered = turn;
      showCard(view, request);
    } catch (error) {
      if (view === chosen && !view.card) fill(pane, failure(error));
    }
    drawList();
  }

  function keepDraft() {
    if (chosen?.card?.hasDraft()) drafts.set(chosen.id, chosen);
  }

  function choose(id, focus) {
    node.classList.toggle("reading", Boolean(id));
    if (id && id === chosen?.id) return;
    keepDraft();
    chosen = id ? Object.assign(drafts.get(id) ?? { id }, { focus }) : null;
    drafts.delete(id);
    fill(pane, id && loading());
    const known = chosen?.request ?? inbox?.requests.find((each) => each.request_id === id && !each.truncated);
    if (known) showCard(chosen, known);
    if (chosen) sync(chosen);
    drawList();
    if (focus) scrollTo(0, 0);
    list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  function go(id) {
    rewrite(href("inbox", id));
    choose(id, true);
  }

  function move(step, around = false) {
    const all = inbox ? rows() : [];
    const target = all[all.findIndex((each) => each.request_id === chosen?.id) + step];
    if (!target && step > 0 && inbox?.next) {
      [leaving, pages] = [chosen, inbox.pages + 1];
      refresh();
    } else if (target ?? (around && all[0])) go((target ?? all[0]).request_id);
  }

  function draw(loaded) {
    if (inbox && loaded.total > inbox.total) announce(`${count(loaded.total, "request")} waiting.`);
    inbox = loaded;
    showCount(inbox.total);
    summary.textContent = inbox.total ? `${count(inbox.total, "request")} waiting${mine.checked ? " for you" : ""}, oldest first` : "No open requests";
    const left = leaving;
    leaving = null;
    if (left && left === chosen) move(1);
    else if (chosen) sync(chosen);
    else if (!narrow.matches) choose(inbox.requests[0]?.request_id);
    drawList();
  }

  function update({ id }) {
    choose(id, true);
    if (!id) refresh();
  }

  const refresh = live({ load: () => loadInbox(pages, mine.checked || null), draw, fail: (error) => fill(content, failure(error)), signal });
  listen({ move, press: (key) => chosen?.card?.press(key), disarm: () => chosen?.card?.disarm(), signal });
  signal.addEventListener("abort", () => (keepDraft(), (chosen = null)));
  choose(route.id);
  return { node, update };
}
