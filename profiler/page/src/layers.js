// Divides the active threads over time into the layers of the stacked chart.

/** @import { Label, Period, Span, Threads } from "./data.js" */
import { overlap, passing } from "./samples.js";

/**
 * A span in which the chart is level.
 * @typedef {Span & {threads: number[]}} Level `threads` has the mean number in each layer.
 */

/** The colours of the layers that are no waits. Their number is the most layers, before one more sums the rest. */
const LAYER_COLOURS = [
  "#4e8fd0",
  "#f0953f",
  "#59ae6b",
  "#d95b63",
  "#9b7bd1",
  "#3fb8b2",
  "#e283bd",
  "#c7b23c",
  "#a5765a",
];
export const REST_COLOUR = "#9aa0a8";
/** Periods that are no more than this many milliseconds apart, or overlap by no more, are drawn as adjacent. */
const JITTER_MS = 20;

/**
 * The layers from the bottom up, and their heights in a view.
 * @param {Threads} threads
 * @param {number} dimension
 * @param {Span} view
 * @param {ReadonlyMap<string, string>} filters
 */
export function layersOf(threads, dimension, view, filters) {
  const { labels } = threads.dimensions[dimension];
  const passes = passing(threads, filters);
  const periods = threads.periods.filter((period) => overlap(period, view) > 0);
  const means = periods.map(({ times, covered_us }) => {
    /** @type {Map<number, number>} */
    const byLabel = new Map();
    for (const [sample, us] of times) {
      const label = threads.samples[sample][dimension];
      if (passes[sample]) byLabel.set(label, (byLabel.get(label) ?? 0) + us / covered_us);
    }
    return byLabel;
  });
  const ranked = rankLabels(periods, means);
  const chosen = ranked.filter((label) => labels[label].key !== null).slice(0, LAYER_COLOURS.length);
  chosen.sort((a, b) => a - b);
  // A label keeps its colour under any filter, if it is among the first.
  const spare = LAYER_COLOURS.filter((_, index) => !chosen.includes(index));
  /** @type {(Label & {colour: string})[]} */
  const layers = chosen.map((index) => {
    const colour = labels[index].colour ?? LAYER_COLOURS[index] ?? spare.pop() ?? REST_COLOUR;
    return { ...labels[index], colour };
  });
  if (ranked.length > chosen.length) layers.push({ key: null, title: "all others", colour: REST_COLOUR });
  const heights = means.map((byLabel) => {
    const sums = layers.map(() => 0);
    for (const [label, mean] of byLabel) sums[chosen.includes(label) ? chosen.indexOf(label) : chosen.length] += mean;
    return sums;
  });
  return { layers, levels: levelsOf(periods, heights) };
}

/**
 * Ranks labels by their share of the chart's area plus their share of its height, so that the cause of a brief
 * outage has a layer in a chart of a week.
 * @param {Period[]} periods
 * @param {Map<number, number>[]} means
 */
function rankLabels(periods, means) {
  /** @type {Map<number, {area: number, peak: number}>} */
  const sizes = new Map();
  const all = { area: 0, peak: 0 };
  for (const [index, byLabel] of means.entries()) {
    for (const [label, mean] of byLabel) {
      const size = sizes.get(label) ?? { area: 0, peak: 0 };
      sizes.set(label, size);
      for (const sum of [size, all]) {
        sum.area += mean * periods[index].covered_us;
        sum.peak = Math.max(sum.peak, mean);
      }
    }
  }
  const scores = [...sizes].map(([label, { area, peak }]) => ({ label, score: area / all.area + peak / all.peak }));
  return scores.sort((a, b) => b.score - a.score).map(({ label }) => label);
}

/**
 * Cuts time at the edges of the periods. Where periods overlap, as those of two recordings can, the level is
 * their mean. Where there is none, there is no level.
 * @param {Period[]} periods In the order of their starts.
 * @param {number[][]} heights
 * @returns {Level[]}
 */
function levelsOf(periods, heights) {
  const spans = periods.map(({ start_ms, end_ms }, index) => {
    const nextMs = periods[index + 1]?.start_ms ?? end_ms;
    const isAdjacent = Math.abs(nextMs - end_ms) <= JITTER_MS && nextMs > start_ms;
    return { start_ms, end_ms: isAdjacent ? nextMs : end_ms, threads: heights[index] };
  });
  const edges = [...new Set(spans.flatMap((span) => [span.start_ms, span.end_ms]))].sort((a, b) => a - b);
  return edges.slice(1).flatMap((end_ms, index) => {
    const start_ms = edges[index];
    const covering = spans.filter((span) => span.start_ms <= start_ms && end_ms <= span.end_ms);
    /** @type {(own: number, layer: number) => number} */
    const mean = (_, layer) => covering.reduce((sum, span) => sum + span.threads[layer], 0) / covering.length;
    return covering.length > 0 ? [{ start_ms, end_ms, threads: covering[0].threads.map(mean) }] : [];
  });
}
