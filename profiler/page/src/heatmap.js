// Draws a heatmap over time, in which a cell's colour stands for its rate per second of tracing.

/** @import { HeatColumn, Heatmap } from "./data.js" */
/** @import { Store } from "./store.js" */
/** @import { Drawing } from "./time-chart.js" */
import { darkScheme, element, fill, themeColour } from "./dom.js";
import { duration, spanText } from "./format.js";

/**
 * How rates become colours and words.
 * @typedef {object} Scale
 * @property {(rates: number[]) => [number, number]} range The rates at the two ends of the colours.
 * @property {boolean} isLogarithmic
 * @property {(rate: number) => string} text
 */

/** The colours from the lowest rate to the highest. On a dark page they run the other way. */
const HEAT_COLOURS = [
  [253, 231, 170],
  [250, 166, 96],
  [226, 88, 98],
  [153, 48, 126],
  [70, 30, 112],
];

/** @param {number} heat From 0 to 1. */
function heatColour(heat) {
  const place = (darkScheme.matches ? 1 - heat : heat) * (HEAT_COLOURS.length - 1);
  const [low, high] = [HEAT_COLOURS[Math.floor(place)], HEAT_COLOURS[Math.ceil(place)]];
  return `rgb(${low.map((level, channel) => Math.round(level + (high[channel] - level) * (place % 1))).join(" ")})`;
}

/**
 * Fills the legend, and returns what the chart shows.
 * @param {Store} store
 * @param {HeatColumn[]} columns
 * @param {Heatmap} map
 * @param {Scale} scale
 * @param {HTMLElement} legend
 * @returns {Drawing}
 */
export function drawHeatmap(store, columns, { rows, cells }, scale, legend) {
  const rates = columns.map(({ traced_us }, index) =>
    traced_us > 0 ? cells[index].map((amount) => (amount * 1e6) / traced_us) : [],
  );
  const ends = scale.range(rates.flat().filter((rate) => rate > 0));
  const measure = scale.isLogarithmic ? Math.log : Number;
  const [low, high] = ends.map((rate) => measure(rate));
  const ramp = element("span", { class: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${[0, 0.25, 0.5, 0.75, 1].map(heatColour)})`;
  const hasGaps = columns.some((column) => column.traced_us === 0);
  const gapKey = hasGaps && element("span", {}, element("span", { class: "swatch untraced" }), "not traced");
  fill(legend, [element("span", {}, scale.text(ends[0]), ramp, scale.text(ends[1])), gapKey]);

  const height = Math.min(260, Math.max(22 * rows.length, 44));
  const stride = Math.ceil((20 * rows.length) / height);
  const labelled = [...rows.keys()].filter((row) => row % stride === 0);
  return {
    height: height + 42,
    top: rows.length,
    // A row of latencies is labelled at its lower bound, and any other at its middle.
    axis: {
      grid: { show: false },
      splits: labelled.map((row) => row + (scale.isLogarithmic ? 0 : 0.5)),
      values: (_plot, ticks) => ticks.map((tick) => rows[Math.floor(tick)][0]),
    },
    spans: columns,
    paint(plot) {
      const untraced = themeColour("panel");
      for (const [index, column] of columns.entries()) {
        if (column.traced_us === 0) paintCell(plot, column, 0, rows.length, untraced);
        for (const [row, rate] of rates[index].entries()) {
          const heat = high > low ? (measure(rate) - low) / (high - low) : 1;
          if (rate > 0) paintCell(plot, column, row, row + 1, heatColour(heat));
        }
      }
    },
    describe(ms, value) {
      const index = columns.findIndex((column) => column.start_ms <= ms && ms < column.end_ms);
      if (!columns[index]?.traced_us) return [element("p", {}, "Nothing was traced at this time.")];
      const largest = [...rates[index].keys()].sort((a, b) => rates[index][b] - rates[index][a]).slice(0, 4);
      const pointed = value === null ? largest : [Math.min(Math.max(Math.floor(value), 0), rows.length - 1)];
      const { start_ms, end_ms, traced_us } = columns[index];
      const traced = traced_us < 950 * (end_ms - start_ms) && `, traced for ${duration(traced_us)}`;
      return [
        element("p", { class: "faint" }, spanText(columns[index], store.data.span), traced),
        ...pointed.map((row) => element("p", {}, `${rows[row][1]}: ${scale.text(rates[index][row] ?? 0)}`)),
      ];
    },
  };
}

/**
 * @param {uPlot} plot
 * @param {HeatColumn} column
 * @param {number} bottom
 * @param {number} top
 * @param {string} colour
 */
function paintCell(plot, { start_ms, end_ms }, bottom, top, colour) {
  const { ctx, bbox } = plot;
  const [start, end] = [start_ms, end_ms].map((ms) => Math.round(plot.valToPos(ms, "x", true)));
  const [left, right] = [Math.max(start, bbox.left), Math.min(Math.max(end, start + 1), bbox.left + bbox.width)];
  const [lower, upper] = [bottom, top].map((value) => Math.round(plot.valToPos(value, "y", true)));
  if (left >= right) return;
  ctx.save();
  ctx.fillStyle = colour;
  ctx.fillRect(left, upper, right - left, lower - upper);
  ctx.restore();
}
