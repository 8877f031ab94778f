// The browser of groups. Its filters live in the address, so a link leads to the same selection.

import { linkTo } from "./api.js";
import { card, h } from "./dom.js";
import { feed } from "./feed.js";

const KINDS = { train: "Training", validation: "Validation", peer: "From peers" };
const RESULTS = { "": "Any", mixed: "Some passed", passed: "All passed", failed: "None passed", unscored: "Not graded" };
const OUTCOMES = { ...RESULTS, mixed: "Some won", passed: "All won", failed: "None won" };

export function groups(parent, query, isPublic, run) {
  const choice = (options) => h("select", Object.entries(options).map(([value, text]) => h("option", { value }, text)));
  const kinds = Object.entries(KINDS).filter(([kind]) => !isPublic || kind !== "validation");
  const fields = {
    kind: ["Groups", choice(Object.fromEntries(kinds))],
    result: ["Result", choice(run.games ? OUTCOMES : RESULTS)],
    family: [run.games ? "Game" : "Family", h("input", { type: "search", maxlength: 120, placeholder: "Any", spellcheck: "false" })],
    level: ["Level", h("input", { type: "number", placeholder: "Any" })],
    step: ["Step", h("input", { type: "number", min: 0, placeholder: "Any" })],
  };
  if (run.games) delete fields.level;
  const read = () =>
    Object.fromEntries(Object.entries(fields).map(([key, [, input]]) => [key, input.validity.valid ? input.value.trim() : ""]));
  for (const [key, [, input]] of Object.entries(fields)) if (query[key]) input.value = query[key];
  let selection = read();

  const none = () =>
    selection.result || selection.family || selection.level || selection.step
      ? "No kept group matches. Only the most recent ones are kept."
      : `There are no groups to show. They are kept while a dashboard watches the run${isPublic ? ", and private tasks are left out" : ""}.`;
  const list = feed(() => selection, none);
  const onchange = () => {
    selection = read();
    history.replaceState(null, "", linkTo("groups", selection));
    list.restart();
  };
  const labels = Object.values(fields).map(([text, input]) => h("label", h("span.note", text), input));
  const note = run.games
    ? "A group is several episodes of one deal. Open one to replay them, from any seat's view."
    : "A group is several answers to one task. The model learns from how each did against the others.";
  parent.append(card("Groups", note, h("div.filters", { role: "search", onchange }, labels), list.node));
  return list.update;
}
