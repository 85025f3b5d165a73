// The time axis that all charts share, in UTC.

/** @import { Span } from "./data.js" */
import { themeColour } from "./dom.js";
import { DAY_MS } from "./format.js";

/** The distances between ticks that are allowed, in milliseconds. */
const TICK_STEPS_MS = [
  [1, 2, 5, 10, 20, 50, 100, 200, 500],
  [1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1000),
  [1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60_000),
  [1, 2, 3, 6, 12].map((hours) => hours * 3_600_000),
  [1, 2, 7, 14, 30, 90, 365, 3650, 36_500].map((days) => days * DAY_MS),
].flat();

/**
 * The colours and the type of an axis.
 * @returns {uPlot.Axis}
 */
export function axisStyle() {
  const line = { stroke: themeColour("rule"), width: 1 };
  return { stroke: themeColour("faint"), font: "12px system-ui, sans-serif", grid: line, ticks: { ...line, size: 4 } };
}

/** @returns {uPlot.Axis} */
export function timeAxis() {
  return {
    ...axisStyle(),
    size: 28,
    space: 90,
    incrs: TICK_STEPS_MS,
    values: (_plot, ticks, _axis, _space, stepMs) => ticks.map((ms) => tickText(ms, stepMs)),
  };
}

/**
 * @param {number} ms
 * @param {number} stepMs
 */
function tickText(ms, stepMs) {
  const text = new Date(ms).toISOString();
  if (ms % DAY_MS === 0) return text.slice(0, 10);
  return text.slice(11, stepMs < 1000 ? 23 : stepMs < 60_000 ? 19 : 16);
}

/**
 * The moments in a view at which one of some spans begins or ends, in order, with the view's own ends.
 * @param {Span[]} spans
 * @param {Span} view
 */
export function edgesOf(spans, view) {
  const moments = [view, ...spans].flatMap((span) => [span.start_ms, span.end_ms]);
  const edges = moments.filter((ms) => ms >= view.start_ms && ms <= view.end_ms).sort((a, b) => a - b);
  // One span can end a moment before the next begins, which is only one edge.
  const leastMs = Math.min(20, (view.end_ms - view.start_ms) / 1000);
  return edges.filter((ms, index) => index === edges.length - 1 || edges[index + 1] - ms > leastMs);
}

/**
 * Places an element over a span of a chart.
 * @param {HTMLElement} target
 * @param {Span} span
 * @param {Span} view
 */
export function placeOver(target, span, view) {
  /** @param {number} ms */
  const share = (ms) => Math.min(1, Math.max(0, (ms - view.start_ms) / (view.end_ms - view.start_ms)));
  target.style.left = `${100 * share(span.start_ms)}%`;
  target.style.width = `${100 * (share(span.end_ms) - share(span.start_ms))}%`;
  target.hidden = span.end_ms < view.start_ms || span.start_ms > view.end_ms;
  return target;
}
