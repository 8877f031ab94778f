// One episode, turn by turn, from one seat's view or from all. The address holds the seat and the turn.

import { get, linkTo } from "./api.js";
import { badge, card, fill, h } from "./dom.js";
import { count, reward } from "./format.js";
import { toneOf } from "./match.js";

const whole = (text) => (/^\d{1,15}$/.test(text ?? "") ? Number(text) : null);

export function episode(parent, query) {
  const [group, index] = [whole(query.group) ?? 0, whole(query.episode) ?? 0];
  let [seat, at, asked] = [whole(query.seat), Math.max(0, (whole(query.turn) ?? 1) - 1), 0];
  let run, played;

  const [about, seats, place] = [h("div.about-episode"), h("div.seats", { role: "group", "aria-label": "View" }), h("span.place")];
  const [turn, views, problem] = [h("div.turn", { "aria-live": "polite" }), h("div.views"), h("p.trouble", { role: "alert", hidden: "" })];
  const button = (text, by) => h("button", { type: "button", onclick: () => go(at + by) }, text);
  const [back, on] = [button("Previous", -1), button("Next", 1)];
  const slider = h("input", { type: "range", min: 0, "aria-label": "Turn", oninput: () => go(slider.valueAsNumber) });
  const note = "Choose whose view to take, and step with the buttons, the slider or the ← and → keys.";
  const node = card("Episode", note, about, problem, seats, h("div.stepper", back, on, slider, place), h("div.moment", turn, views));
  node.hidden = true;
  parent.append(node);

  function onKey(event) {
    if (!node.isConnected) return removeEventListener("keydown", onKey);
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by || !played || event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
    event.preventDefault();
    go(at + by);
  }
  addEventListener("keydown", onKey);

  /** Another seat's secrets never reach the page: each view is asked for. */
  async function load(wanted) {
    const mine = ++asked;
    const found = await get(`/${run.id}/groups/${group}/episodes/${index}`, { seat: wanted });
    if (mine !== asked || !node.isConnected) return;
    if (!played) seats.append(...[null, ...found.seats.keys()].map((each) => seatButton(each, found.seats[each], choose)));
    [played, seat, node.hidden, problem.hidden] = [found, wanted, false, true];
    [...seats.children].forEach((each, i) => each.setAttribute("aria-pressed", i - 1 === (seat ?? -1)));
    fill(about, facts(played, group, index));
    slider.max = played.frames.length - 1;
    go(at);
  }

  const choose = (wanted) => load(wanted).catch((error) => (fill(problem, error.message), (problem.hidden = false)));

  function go(wanted) {
    const last = played.frames.length - 1;
    slider.value = at = Math.max(0, Math.min(last, wanted));
    const words = at === last ? "The end" : `Turn ${count(at + 1)} of ${count(last)}`;
    fill(place, words);
    slider.setAttribute("aria-valuetext", words);
    back.setAttribute("aria-disabled", at === 0);
    on.setAttribute("aria-disabled", at === last);
    fill(turn, at === last ? ending(played) : turnOf(played, played.frames[at].turn));
    fill(views, played.frames[at].views.map((view, i) => told(played, at, i)));
    views.querySelectorAll(".lines").forEach((lines) => (lines.scrollTop = lines.scrollHeight));
    history.replaceState(null, "", linkTo("episode", { group, episode: index, seat, turn: at + 1 }));
  }

  return async (current) => {
    run = current;
    if (!played) await load(seat);
  };
}

function facts({ game, kind, step, verdict, episodes, rules, reason }, group, index) {
  const link = (text, to) => to >= 0 && to < episodes && h("a", { href: linkTo("episode", { group, episode: to }) }, text);
  const source = { peer: "from a peer", validation: `validation, step ${count(step)}` }[kind] ?? `step ${count(step)}`;
  const list = kind === "peer" ? linkTo("swarm") : linkTo("groups", { kind });
  return [
    h(
      "p.facts",
      h("strong", h("bdi", game)),
      badge(toneOf(verdict), verdict),
      h("span.note", `${index + 1} of ${episodes} in its group, ${source}`),
      link("Previous episode", index - 1),
      link("Next episode", index + 1),
      h("a", { href: list }, "All groups"),
    ),
    reason && h("p.reason", `Only the bare turns are shown. ${reason}`),
    rules && h("details", h("summary.note", "Rules"), h("pre", rules)),
  ];
}

function seatButton(seat, who, choose) {
  const title = who ? [who.name, h("span", { "data-tone": who.won ? "good" : "idle" }, reward(who.reward))] : "All seats";
  const note = who ? [who.side, who.player].filter(Boolean).join(" · ") : "sees everything";
  return h("button.seat", { type: "button", onclick: () => choose(seat) }, h("strong", title), " ", h("span.note", note));
}

const nameOf = (played, seat) => played.seats[seat]?.name ?? `Seat ${seat}`;

function turnOf(played, { seat, hidden, question, moves, reply, move, legal }) {
  const title = h("h3", `${nameOf(played, seat)} to move `, h("span.note", played.seats[seat]?.player));
  if (hidden) return [title, h("p.note", `${nameOf(played, played.seat)} learns of this turn only what the game tells.`)];
  const invalid = legal === false || move == null;
  return [
    title,
    question && h("p.question", question),
    moves.length > 0 && h("p.note", `Legal moves: ${moves.join(", ")}`),
    h("p.move", invalid ? badge("bad", "invalid move") : [badge("info", "move"), " ", h("bdi", move)]),
    reply != null && [h("p.note", "The whole reply, which no other seat reads:"), h("pre.reply", { tabindex: 0 }, reply)],
  ];
}

function ending({ seats }) {
  const winners = seats.filter((each) => each.won).map((each) => each.name);
  const words = seats[0].won == null ? "No more turns are kept." : winners.length ? `Won by ${winners.join(", ")}.` : "Nobody won.";
  return [h("h3", "The end"), h("p", words), h("p.note", `Rewards: ${seats.map((each) => `${each.name} ${reward(each.reward)}`).join(", ")}`)];
}

/** What a seat has been told. Each frame holds only its new lines. */
function told(played, at, which) {
  const lines = [];
  for (const { views } of played.frames.slice(0, at + 1)) lines.splice(views[which].kept, Infinity, ...views[which].added);
  const { seat, kept } = played.frames[at].views[which];
  const name = `What ${nameOf(played, seat)} knows`;
  const items = lines.map((line, i) => (i < kept ? h("li", line) : h("li.new", h("ins", line))));
  const moving = played.frames[at].turn?.seat === seat;
  return h(moving ? "section.told.moving" : "section.told", h("h3", name), h("ul.lines", { "aria-label": name, tabindex: 0 }, items));
}
