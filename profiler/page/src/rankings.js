// The tables that rank the selected time by one dimension each, with a bar of each row's waits.

/** @import { Label, Threads } from "./data.js" */
/** @import { Totals } from "./samples.js" */
/** @import { Store } from "./store.js" */
import { element, fill, note } from "./dom.js";
import { percent } from "./format.js";
import { REST_COLOUR } from "./layers.js";
import { dimensionIndex } from "./samples.js";
import { figures, labelRow, RowLimit, timeTable } from "./table.js";

/**
 * One row of a table.
 * @typedef {{label: number, us: number, waits: Map<number, number>}} Ranked
 */

/**
 * Makes the table of one dimension, and returns it with the function that fills it.
 * @param {Store} store
 * @param {Threads} threads
 * @param {string} name
 * @param {boolean} isWide Whether there is room for more rows, and to name the largest wait of each.
 */
export function ranking(store, threads, name, isWide) {
  const host = element("div", { id: `by-${name}`, class: isWide ? "ranking wide-ranking" : "ranking" });
  const [dimension, wait] = [name, "wait"].map((it) => dimensionIndex(threads, it));
  const [labels, waits] = [dimension, wait].map((index) => threads.dimensions[index].labels);
  const limit = new RowLimit(isWide ? 8 : 5);
  /** @param {Totals} totals */
  const draw = (totals) => {
    // A running thread has no object, so that row would only crowd out the objects.
    const ranked = rank(threads, totals, dimension, wait).filter(
      (row) => name !== "object" || labels[row.label].key !== "",
    );
    const rows = ranked.slice(0, limit.count).map((row) => {
      const [[mostly]] = [...row.waits].sort((a, b) => b[1] - a[1]);
      return labelRow(store, name, labels[row.label], [
        element("td", { class: "load" }, waitBar(row, ranked[0].us, waits)),
        isWide && element("td", { class: "mostly" }, waits[mostly].title),
        ...figures(row.us, totals),
      ]);
    });
    const table = timeTable([name.toUpperCase(), "BY WAIT", ...(isWide ? ["MOSTLY"] : [])], rows);
    const more = limit.toggle(ranked.length, () => draw(totals));
    fill(host, rows.length > 0 ? [table, more] : [isWide && note("No thread was active in this selection.")]);
  };
  return { host, draw };
}

/**
 * @param {Threads} threads
 * @param {Totals} totals
 * @param {number} dimension
 * @param {number} wait
 */
function rank({ samples }, { times }, dimension, wait) {
  /** @type {Map<number, Ranked>} */
  const rows = new Map();
  for (const [index, sample] of samples.entries()) {
    if (times[index] === 0) continue;
    const label = sample[dimension];
    const row = rows.get(label) ?? { label, us: 0, waits: new Map() };
    rows.set(label, row);
    row.us += times[index];
    row.waits.set(sample[wait], (row.waits.get(sample[wait]) ?? 0) + times[index]);
  }
  return [...rows.values()].sort((a, b) => b.us - a.us);
}

/**
 * @param {Ranked} row
 * @param {number} fullUs The time that would fill the bar.
 * @param {Label[]} waits
 */
function waitBar(row, fullUs, waits) {
  const inChartOrder = [...row.waits].sort((a, b) => a[0] - b[0]);
  const segments = inChartOrder.map(([wait, us]) => {
    const segment = element("div", { title: `${waits[wait].title}: ${percent(us, row.us)}` });
    segment.style.width = `${(100 * us) / fullUs}%`;
    segment.style.background = waits[wait].colour ?? REST_COLOUR;
    return segment;
  });
  return element("div", { class: "bar" }, ...segments);
}
