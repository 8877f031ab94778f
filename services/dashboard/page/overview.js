// The first view: the headline figures, and the validation and training curves.

import { curvesOf } from "./api.js";
import { chart } from "./chart.js";
import { controlOverview } from "./control.js";
import { figure, fill, h } from "./dom.js";
import { count, duration, percent, points } from "./format.js";
import { gameOverview } from "./games.js";
import { RATES, heldOut, heldOutChart, smoothed, withRaw } from "./series.js";

export function overview(parent, _query, _isPublic, chosen) {
  if (chosen.games) return gameOverview(parent, chosen);
  if (chosen.control) return controlOverview(parent, chosen);
  const figures = h("dl.figures");
  const validation = heldOutChart("Tasks that it never trains on, with the 95% interval. The verdict rests on these.");
  const training = chart({
    title: "Training",
    note: "Smoothed. The curriculum seeks hard tasks, so this does not measure progress.",
    none: "No step has ended yet.",
    ...RATES,
  });
  parent.append(figures, validation.node, training.node);

  return async (run) => {
    const score = run.held_out;
    fill(
      figures,
      figure("Validation pass rate", percent(score?.rate), score && `${percent(score.start)} untrained`),
      figure("Gain", points(score && score.rate - score.start), score && `±${(100 * score.margin).toFixed(1)} could be chance`),
      figure("Best score", percent(score?.best.rate), score && `at step ${count(score.best.step)}`),
      figure("Time in training", duration(run.step ? run.seconds : null), run.step_seconds && `lately ${duration(run.step_seconds)} a step`),
    );
    const curves = await curvesOf(run);
    const scores = curves.held_out;
    const trained = heldOut(scores, "Trained", "series-0");
    const start = [scores[0]?.start, ...scores.map((each) => each.start)];
    await validation.draw([trained, { name: "Untrained", colour: "quiet", x: trained.x, y: start, dashed: true }]);
    await training.draw([
      smoothed(curves.training, "pass_rate", "Pass rate", "series-2"),
      ...withRaw(curves.training, "reward_mean", "Reward", "series-1"),
    ]);
  };
}
