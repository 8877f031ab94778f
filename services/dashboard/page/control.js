// The overview of a run that trains a control agent.

import { curvesOf } from "./api.js";
import { chart } from "./chart.js";
import { figure, fill, h } from "./dom.js";
import { amount, count, decimal, duration } from "./format.js";
import { heldOut, withRaw } from "./series.js";

export const RETURNS = { format: amount, ticks: ",~f", hover: ",.1f" };
const none = "No step has ended yet.";

export const returnChart = (note) =>
  chart({ title: "Validation return", note, none: "No step has been validated yet.", ...RETURNS });

export function controlOverview(parent, { control }) {
  const figures = h("dl.figures");
  const validation = returnChart("Episodes that it never trains on, without noise, with the 95% interval.");
  const source = control.learned_reward ? "The simulator's, which the agent never sees." : "With the noise of exploration.";
  const training = chart({ title: "Training return", note: `Smoothed. ${source}`, none, ...RETURNS });
  const learned = chart({
    title: "Learned reward",
    note: "For each action, smoothed. If this rises while the return falls, the agent has found a flaw in it.",
    ...{ none, format: decimal, ticks: ".1f", hover: ".2f" },
  });
  learned.node.hidden = !control.learned_reward;
  parent.append(figures, validation.node, training.node, learned.node);

  return async (run) => {
    const score = run.held_out;
    fill(
      figures,
      figure("Validation return", amount(score?.rate), score && `${amount(score.start)} untrained`),
      figure("Best return", amount(score?.best.rate), score && `at step ${count(score.best.step)}`),
      figure("Transitions", count(run.control.transitions), run.control.updates_per_second && `${count(run.control.updates_per_second)} updates a second`),
      figure("Time in training", duration(run.step ? run.seconds : null), run.step_seconds && `lately ${duration(run.step_seconds)} a step`),
    );
    const curves = await curvesOf(run);
    await validation.draw([heldOut(curves.held_out, "Trained", "series-0")]);
    await training.draw(withRaw(curves.training, "reward_mean", "Return", "series-1"));
    await learned.draw(withRaw(curves.training, "learned_reward_mean", "Learned reward", "series-2"));
  };
}
