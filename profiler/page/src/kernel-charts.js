// The two heatmaps of what the probes traced: the latency of an operation, and softirq time per CPU.

/** @import { Heatmaps } from "./data.js" */
/** @import { Scale } from "./heatmap.js" */
/** @import { Store } from "./store.js" */
import { element, note, section } from "./dom.js";
import { significant } from "./format.js";
import { drawHeatmap } from "./heatmap.js";
import { TimeChart } from "./time-chart.js";

/** @type {Scale} */
const LATENCY_SCALE = {
  range: (rates) => (rates.length > 0 ? [Math.min(...rates), Math.max(...rates)] : [1, 1]),
  isLogarithmic: true,
  text: (rate) => `${significant(rate)} a second`,
};

/**
 * The rates are microseconds in a second. The colours reach at least to 2% of a CPU, so that a quiet machine
 * does not appear to have a hot one.
 * @type {Scale}
 */
const SOFTIRQ_SCALE = {
  range: (rates) => [0, Math.max(20_000, ...rates)],
  isLogarithmic: false,
  text: (rate) => `${significant(rate / 10_000)}% of the CPU`,
};

/**
 * @param {Store} store
 * @param {Heatmaps} latency
 */
export function latencySection(store, { columns, maps, notes }) {
  const menu = element("select", { id: "operation" }, ...maps.map(({ title }) => new Option(title, title)));
  menu.addEventListener("change", () => store.update({ operation: menu.value }));
  const legend = element("div", { class: "legend" });
  const chart = new TimeChart(store, "Latency over time", ["operation"], () => {
    const map = maps.find(({ title }) => title === store.state.operation) ?? maps[0];
    menu.value = map.title;
    return drawHeatmap(store, columns, map, LATENCY_SCALE, legend);
  });
  const key =
    "A cell counts the operations of all targets that ended at that time and took that long, whatever the filters. " +
    "For a wait event, those are the syscalls that were made under it.";
  const controls = element("label", { class: "controls" }, "Operation", menu);
  return section("latency", "Latency over time", [controls], chart.element, legend, note([key, ...notes].join(" ")));
}

/**
 * @param {Store} store
 * @param {Heatmaps} softirqs
 */
export function softirqSection(store, { columns, maps, notes }) {
  const legend = element("div", { class: "legend" });
  const title = "Softirq time per CPU over time";
  const chart = new TimeChart(store, title, [], () => drawHeatmap(store, columns, maps[0], SOFTIRQ_SCALE, legend));
  const key = "Softirq time is that of the whole machine, whatever the filters.";
  return section("softirqs", title, [], chart.element, legend, note([key, ...notes].join(" ")));
}
