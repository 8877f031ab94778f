// From a run's curves to the series of a chart.

import { chart } from "./chart.js";
import { percent } from "./format.js";

export const RATES = { format: percent, ticks: ".0%", hover: ".1%" };

export const heldOutChart = (note, rate = "pass rate") =>
  chart({ title: `Validation ${rate}`, note, none: "No step has been validated yet.", ...RATES });

/** The untrained model's score stands at step 0, unless the validation tasks have changed since. */
export function heldOut(scores, name, colour) {
  const [first] = scores;
  const all = first ? [{ step: 0, rate: first.start, interval: first.start_interval }, ...scores] : [];
  const band = [0, 1].map((side) => all.map((score) => score.interval[side]));
  return { name, colour, x: all.map((score) => score.step), y: all.map((score) => score.rate), band, dots: true };
}

/** A mean of the points up to each, over a twentieth of the curve. */
export function smoothed(training, key, name, colour) {
  const values = training[key];
  const window = Math.ceil(values.length / 20);
  const y = values.map((_, i) => {
    const known = values.slice(Math.max(0, i + 1 - window), i + 1).filter((value) => value != null);
    return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
  });
  return { name, colour, x: training.step, y };
}

export const withRaw = (training, key, name, colour) => [
  { name, colour, x: training.step, y: training[key], faint: true },
  smoothed(training, key, name, colour),
];
