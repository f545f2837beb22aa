// What a run changed in its workspace: in all, or in one turn.
import { fill, h } from "../lib/dom.js";
import { count, number, words } from "../lib/format.js";
import { badge, note, panel } from "../lib/parts.js";
import { diff, prose, visible } from "../lib/text.js";

const TONES = { added: "good", modified: "info", deleted: "bad" };
const [MAX_FILES, MAX_OPEN] = [500, 5];

function file({ path, status, patch, problem }, open) {
  const body = h("div");
  const draw = () => body.hasChildNodes() || fill(body, problem ? h("p.muted", `Not shown: ${problem}.`) : diff(patch));
  if (open) draw();
  return h("details", { open, ontoggle: draw }, h("summary", badge(words(status), TONES[status]), " ", h("code", visible(path))), body);
}

/** `update` takes the `seq` of the run's last checkpoint, and loads the diff again when that has changed. */
export function changes(api) {
  const choice = h("select", { "aria-label": "Changes of", onchange: load });
  const body = h(".stack.tight");
  const node = h("div", { hidden: true }, panel("Changes", h(".row", choice), body));
  let [seen, asked] = [null, 0];

  async function load() {
    const [turn, mine] = [choice.value, ++asked];
    const found = await api.get("/diff", turn ? { turn } : {}).catch((error) => ({ error }));
    if (mine !== asked) return;
    node.hidden = false;
    // After an outage, the next reading of the run loads it again.
    if (found.error && (found.error.expired || [0, 503].includes(found.error.status))) seen = null;
    if (found.error) return void fill(body, note("warn", null, found.error.message));
    const { files, notes, turns } = found;
    fill(choice, h("option", { value: "" }, "The whole run"), turns.map((each) => h("option", { value: each }, `Turn ${number(each)}`)));
    choice.value = turn;
    fill(
      body,
      h("p.muted", `${count(files.length, "file")} changed.`, files.length > MAX_FILES && ` The first ${MAX_FILES} are listed.`),
      notes.map((text) => note("warn", null, prose(text))),
      files.slice(0, MAX_FILES).map((each) => file(each, files.length <= MAX_OPEN)),
    );
  }

  function update(checkpoint) {
    if (checkpoint && checkpoint !== seen) load();
    seen = checkpoint;
  }

  return { node, update };
}
