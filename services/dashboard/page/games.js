// The overview of a run that trains in games: win rates by pairing, exploitability, and invalid moves.

import { curvesOf } from "./api.js";
import { chart } from "./chart.js";
import { card, figure, fill, h, table } from "./dom.js";
import { chips, count, decimal, duration, percent, points } from "./format.js";
import { RATES, heldOut, smoothed, withRaw } from "./series.js";

const [UNSCORED, UNSTEPPED] = ["No step has been validated yet.", "No step has ended yet."];
const HEADS = ["Pairing", "Games", "Won", "Drawn", "Invalid move", "Mean reward"];

export const exploitabilityChart = () =>
  chart({
    title: "Exploitability",
    note: "The chips a hand that a perfect opponent wins from it in Kuhn poker. Lower is better, and 0 cannot be beaten.",
    ...{ none: UNSCORED, format: chips, ticks: ".2f", hover: ".3f" },
  });

export function exploitability(scores, name, colour) {
  const all = [{ step: 0, exploitability: scores[0]?.exploitability_start }, ...scores].filter((each) => each.exploitability != null);
  return { name, colour, x: all.map((each) => each.step), y: all.map((each) => each.exploitability), dots: true };
}

export const pairingOf = ({ game, opponent }) => `${game} against ${opponent}`;

export function gameOverview(parent, run) {
  const [figures, latest] = [h("dl.figures"), h("div")];
  const exact = exploitabilityChart();
  const wins = chart({ title: "Validation win rate", note: "Deals that it never trains on. The first pairing has its 95% interval.", none: UNSCORED, ...RATES });
  const note = run.games.opponents.some((each) => ["policy", "past"].includes(each))
    ? "Smoothed. Against itself, one seat's gain is another's loss, so this says nothing of progress."
    : "Smoothed. The policy's mean reward against its training opponents.";
  const training = chart({ title: "Training reward", note, none: UNSTEPPED, format: decimal, ticks: ".2f", hover: ".2f" });
  const invalid = chart({ title: "Invalid moves", note: "The share of the policy's turns in training that held no legal move.", none: UNSTEPPED, ...RATES });
  const results = card("Latest evaluation", "With 95% intervals. An invalid move counts where it ended the game.", latest);
  exact.node.hidden = results.hidden = true;
  parent.append(figures, exact.node, wins.node, training.node, invalid.node, results);

  return async ({ held_out: score, ...now }) => {
    const time = figure("Time in training", duration(now.step ? now.seconds : null), now.step_seconds && `lately ${duration(now.step_seconds)} a step`);
    fill(figures, headline(score), time);
    results.hidden = !score?.evaluations.length;
    fill(latest, score && table("Latest evaluation", HEADS, score.evaluations.map(row)));
    const { held_out: scores, training: steps } = await curvesOf(now);
    exact.node.hidden = !scores.some((each) => each.exploitability != null);
    invalid.node.classList.toggle("half", !exact.node.hidden);
    await exact.draw([exploitability(scores, "Exploitability", "series-0")]);
    await wins.draw(winRates(scores));
    await training.draw(withRaw(steps, "reward_mean", "Reward", "series-1"));
    const share = steps.turns.map((turns, i) => (turns ? steps.invalid_turns[i] / turns : null));
    await invalid.draw([smoothed({ step: steps.step, share }, "share", "Invalid", "series-4")]);
  };
}

function headline(score) {
  const wins = figure("Validation win rate", percent(score?.rate), score && `${percent(score.start)} untrained`);
  const when = score && `at step ${count(score.best.step)}`;
  if (score?.measure === "exploitability") {
    const start = `${chips(score.exploitability_start)} untrained`;
    return [figure("Exploitability", chips(score.exploitability), start), figure("Lowest", chips(score.best.exploitability), when), wins];
  }
  const chance = score && `±${(100 * score.margin).toFixed(1)} could be chance`;
  return [wins, figure("Gain", points(score && score.rate - score.start), chance), figure("Best score", percent(score?.best.rate), when)];
}

/** Only the first pairing has an untrained score. On a public page two may have one name, so each is numbered. */
function winRates(scores) {
  const curves = new Map();
  for (const { step, evaluations } of scores) {
    const seen = new Map();
    for (const each of evaluations) {
      const plain = pairingOf(each);
      const nth = seen.set(plain, (seen.get(plain) ?? 0) + 1).get(plain);
      const name = nth > 1 ? `${plain} (${nth})` : plain;
      if (!curves.has(name)) curves.set(name, { name, x: [], y: [], dots: true });
      curves.get(name).x.push(step);
      curves.get(name).y.push(each.win_rate);
    }
  }
  const firstOf = (score) => (score?.evaluations[0] ? pairingOf(score.evaluations[0]) : "Trained");
  const name = firstOf(scores.at(-1));
  const own = scores.filter((score) => firstOf(score) === name);
  curves.delete(name);
  return [heldOut(own, name, "series-0"), ...[...curves.values()].map((each, i) => ({ ...each, colour: `series-${1 + (i % 7)}` }))];
}

const rate = (each, name) => [percent(each[`${name}_rate`]), h("span.note", ` ${each[`${name}_interval`].map((end) => percent(end, 0)).join("–")}`)];
const row = (each) => [pairingOf(each), count(each.n), ...["win", "draw", "invalid"].map((name) => rate(each, name)), decimal(each.reward_mean)];
