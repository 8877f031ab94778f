// One group: a line that opens to its task, and to each answer with its verdict and advantage.

import { code } from "./code.js";
import { badge, h } from "./dom.js";
import { advantage, clock, count, decimal, shortId } from "./format.js";
import { episodes, toneOf } from "./match.js";

const USES = {
  trained: ["good", "learned from", "An answer with a positive advantage was made likelier, and one with a negative advantage less likely."],
  pending: ["info", "in this step", "Its step has not ended. These are the advantages that the update is to use."],
  flat: ["idle", "no signal", "Its rewards are too alike to tell the answers apart, so every advantage is 0."],
  held_out: ["info", "validation", "This task only measures the model. Nothing is learned from it."],
  unlikely: ["warn", "refused", "Its best answers are too unlike our model's, so nothing was learned from it."],
  unused: ["idle", "not used", "Our solver has not learned from this group."],
};
const CAVEATS = {
  reference: "In this step the learner left out a reference that was too long. If it was this one, the advantages were those of the answers alone.",
  screened: "If the solver left out an answer as too long or too unlikely, the others' advantages differed.",
  unscaled: "TRL divided these by the spread of the whole step's rewards.",
};

export function group(each) {
  const node = h("details.group", summary(each));
  node.addEventListener("toggle", () => node.append(each.game == null ? inside(each) : episodes(each)), { once: true });
  return node;
}

function summary({ kind, origin, name, step, time, family, level, statement, answers, result, use, game }) {
  const source = kind === "peer" ? [name ?? shortId(origin), clock(time)] : [`Step ${count(step)}`];
  const about = [...source, game == null && family, level != null && `level ${level}`].filter(Boolean);
  const passes = answers.filter((answer) => toneOf(answer.verdict) === "good").length;
  const dots = answers.slice(0, 8).map((answer) => h("i", { "data-tone": toneOf(answer.verdict) }));
  const title = h("span.title", statement.split("\n")[0].slice(0, 200));
  return h(
    "summary",
    h("span.heading", title, h("span.note", about.map((text, i) => [i > 0 && " · ", h("bdi", text)]))),
    h("span.score", dots, h("span.note", result === "unscored" ? "not graded" : `${passes} of ${answers.length} ${game == null ? "pass" : "won"}`)),
    badge(...USES[use]),
  );
}

function inside({ task_id: id, statement, answers, size, reference, use, caveat }) {
  const known = reference && block([badge("info", "reference")], reference.advantage, reference.text ?? "(not shown on a public page)");
  const notes = [USES[use][2], CAVEATS[caveat], size > answers.length && `Only ${answers.length} of its ${size} answers are kept.`];
  return h(
    "div.inside",
    h("h3", "Task ", id && h("span.note", id)),
    h("pre", statement),
    h("p.note", notes.filter(Boolean).join(" ")),
    h("ul.answers", answers.map(answer), known),
  );
}

function answer({ text, reward, verdict, passed, total, detail, advantage: credit }) {
  const facts = reward != null && h("span.note", `${passed} of ${total} tests · reward ${decimal(reward)}`);
  return block([badge(toneOf(verdict), verdict), facts], credit, text, detail);
}

function block(facts, credit, text, failure) {
  const tone = { "data-tone": credit > 0 ? "good" : credit < 0 ? "bad" : "idle" };
  return h(
    "li.answer",
    h("header", facts, credit != null && h("span.advantage", tone, `advantage ${advantage(credit)}`)),
    code(text),
    failure && h("p.failure", h("code", failure)),
  );
}
