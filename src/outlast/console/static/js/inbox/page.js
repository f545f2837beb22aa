// The inbox. Only a person changes which request is on show: one that closes stays, and says how it closed.
import { get, requestPath } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { announce, button, empty, failure, loading } from "../lib/parts.js";
import { href, rewrite } from "../lib/routes.js";
import { showCount } from "../shell.js";
import { listen, showKeys } from "./keys.js";
import { queueRow } from "./queue.js";
import { requestCard } from "./request.js";

const narrow = matchMedia("(max-width: 760px)");
const byAge = (a, b) => Date.parse(a.opened_at) - Date.parse(b.opened_at);

async function loadInbox(pages) {
  let inbox = await get("inbox");
  for (let page = 1; page < pages && inbox.next; page++) {
    const more = await get("inbox", { cursor: inbox.next });
    inbox = { ...more, requests: [...inbox.requests, ...more.requests] };
  }
  return inbox;
}

export function inboxPage(route, signal) {
  const [summary, list, pane, content] = [h("p.muted"), h("nav.card.queue", { "aria-label": "Requests" }), h("div"), h("div", loading())];
  const back = h("a.back", { href: href("inbox") }, "‹ All requests");
  const layout = h(".inbox", list, h(".pane", back, pane));
  const clear = h(".card", empty("Nothing is waiting for you", "When an agent needs an approval or an answer, it shows up here by itself.", h("a.button", { href: href("runs") }, "See the runs")));
  const head = h(".page-head", h("div", h("h1", "Inbox"), summary), button("Keyboard shortcuts", showKeys, ".quiet.wide-only"));
  const node = h(".inbox-page", head, content);
  const next = button("Next request", () => move(1, true), ".next");
  let inbox = null;
  let pages = 1;
  let chosen = null;

  function rows() {
    const open = inbox.requests.filter((each) => each.request_id !== chosen?.id || !chosen.request?.decided);
    const extra = chosen?.request && !open.some((each) => each.request_id === chosen.id);
    return extra ? [...open, chosen.request].sort(byAge) : open;
  }

  function drawList() {
    if (!inbox) return;
    const all = rows();
    const wanted = all.length || chosen ? layout : clear;
    if (content.firstChild !== wanted) fill(content, wanted);
    next.hidden = all.length < 2;
    const more = () => h("p", button(`Show more of ${number(inbox.total)}`, () => (pages++, refresh()), ".quiet"));
    redraw(list, [all.map((each) => [each.request_id, each.decided]), chosen?.id, inbox.next && inbox.total], () => [
      h("ol", all.map((each) => queueRow(each, chosen?.id))),
      inbox.next && more(),
      !all.length && h("p.muted", "No open requests."),
    ]);
  }

  /** The list caps long requests and drops closed ones, so those are read by themselves. */
  async function sync(mine, force = false) {
    if (!mine || mine.request?.decided) return;
    const listed = !force && inbox?.requests.find((each) => each.request_id === mine.id);
    if (listed && mine.version === JSON.stringify(listed)) return;
    try {
      const request = listed && !listed.truncated ? listed : await get(requestPath(mine.id));
      if (mine !== chosen || mine.request?.decided) return;
      Object.assign(mine, { request, version: JSON.stringify(listed) });
      if (mine.card) mine.card.update(request);
      else {
        mine.card = requestCard(request, { refresh: () => sync(mine, true).then(refresh), next: h("div", next) });
        fill(pane, mine.card.node);
        if (mine.focus) mine.card.node.focus({ preventScroll: true });
      }
    } catch (error) {
      if (mine === chosen && !mine.card) fill(pane, failure(error));
    }
    drawList();
  }

  function choose(id, focus) {
    node.classList.toggle("reading", Boolean(id));
    if (id && id === chosen?.id) return;
    chosen = id ? { id, focus } : null;
    fill(pane, id && loading());
    sync(chosen);
    drawList();
    if (focus) scrollTo(0, 0);
    list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  function move(step, around = false) {
    const all = inbox ? rows() : [];
    const target = all[all.findIndex((each) => each.request_id === chosen?.id) + step] ?? (around && all[0]);
    if (!target) return;
    rewrite(href("inbox", target.request_id));
    choose(target.request_id, true);
  }

  function draw(loaded) {
    if (inbox && loaded.total > inbox.total) announce(`${count(loaded.total, "request")} waiting.`);
    inbox = loaded;
    showCount(inbox.total);
    summary.textContent = inbox.total ? `${count(inbox.total, "request")} waiting, oldest first` : "No open requests";
    if (chosen) sync(chosen);
    else if (!narrow.matches) choose(inbox.requests[0]?.request_id);
    drawList();
  }

  function update({ id }) {
    choose(id, true);
    if (!id) refresh();
  }

  const refresh = live({ load: () => loadInbox(pages), draw, fail: (error) => fill(content, failure(error)), signal });
  listen({ move, press: (key) => chosen?.card?.press(key), signal });
  choose(route.id);
  return { node, update };
}
