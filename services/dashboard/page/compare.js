// The runs that were named on the command line, side by side.

import { curvesOf } from "./api.js";
import { chart } from "./chart.js";
import { RETURNS, returnChart } from "./control.js";
import { badge, card, fill, h, table } from "./dom.js";
import { amount, chips, count, decimal, duration, percent, points } from "./format.js";
import { exploitability, exploitabilityChart, pairingOf } from "./games.js";
import { RATES, heldOut, heldOutChart, smoothed } from "./series.js";
import { speedChart, speedOf } from "./system.js";
import { lookOf } from "./verdict.js";

const HEADS = ["Run", "Verdict", "Steps", "Untrained", "Validation", "Gain", "Chance", "Tasks", "Time"];

export function compare(parent, _query, _isPublic, _run, all) {
  const playing = all.filter((run) => run.games).length;
  const rate = !playing ? "pass rate" : playing === all.length ? "win rate" : "pass or win rate";
  const exact = exploitabilityChart();
  exact.node.hidden = true;
  const rows = h("div");
  const steering = all.every((run) => run.control);
  const caution = "With 95% intervals. Where they overlap much, the order may be chance.";
  const validation = steering ? returnChart(caution) : heldOutChart(caution, rate);
  const note = steering ? "Smoothed." : playing ? "Smoothed. In self-play this says nothing of progress." : "Smoothed. Each run meets other tasks.";
  const scale = steering ? RETURNS : playing ? { format: decimal, ticks: ".2f", hover: ".2f" } : RATES;
  const training = chart({ title: "Training reward", note, none: "No step has ended yet.", ...scale });
  const speed = speedChart(steering);
  const same = steering ? "episodes" : playing ? "game and opponent" : "tasks";
  parent.append(card("Runs", `Scores compare only where the validation ${same} are the same.`, rows), exact.node, validation.node, training.node, speed.node);

  return async (_run, runs) => {
    exact.node.hidden = !runs.some((run) => run.held_out?.exploitability != null);
    speed.node.classList.toggle("half", !exact.node.hidden);
    const withExact = (cells, cell) => (exact.node.hidden ? cells : cells.toSpliced(3, 0, cell));
    const heads = withExact(HEADS.map((text) => (text !== "Tasks" ? text : steering ? "Episodes" : playing ? "Games" : text)), "Exploitability");
    fill(rows, table("Runs", heads, runs.map((run) => withExact(row(run, lookOf(run)[0]), chips(run.held_out?.exploitability)))));
    const curves = await Promise.all(runs.map(curvesOf));
    // Returns and rates have no common axis, so in mixed company the agents are only in the table.
    const each = (series) => runs.flatMap((run, i) => (steering || !run.control ? [series(curves[i], run.name, `series-${i}`)] : []));
    await exact.draw(each((own, ...look) => exploitability(own.held_out, ...look)));
    await validation.draw(each((own, ...look) => heldOut(own.held_out, ...look)));
    await training.draw(each((own, ...look) => smoothed(own.training, "reward_mean", ...look)));
    await speed.draw(each((own, ...look) => smoothed(own.training, speedOf(steering)[0], ...look)));
  };
}

const row = ({ name, model, verdict, step, held_out: score, seconds, control }, tone) => [
  [name, h("span.note", model), score?.evaluations[0] && h("span.note", pairingOf(score.evaluations[0]))],
  badge(tone, verdict.headline),
  count(step),
  (control ? amount : percent)(score?.start),
  (control ? amount : percent)(score?.rate),
  (control ? amount : points)(score && score.rate - score.start),
  score && score.measure !== "exploitability" ? `±${((control ? 1 : 100) * score.margin).toFixed(1)}` : "–",
  count(score?.tasks),
  duration(seconds),
];
