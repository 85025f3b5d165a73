// Arranges the tables that follow the selection: queries, blockers, and the time by each other label.

/** @import { Threads } from "./data.js" */
/** @import { Store } from "./store.js" */
import { blockerTable } from "./blockers.js";
import { element, fill, note, section } from "./dom.js";
import { age, significant, spanText } from "./format.js";
import { ranking } from "./rankings.js";
import { hasValues, sumSamples } from "./samples.js";

/** A selection that cuts a period longer than this many milliseconds is said to be an estimate. */
const LONG_PERIOD_MS = 2500;

/**
 * @param {Store} store
 * @param {Threads} threads
 */
export function breakdownSections(store, threads) {
  const names = threads.dimensions.filter(hasValues).map((dimension) => dimension.name);
  const leading = names.includes("query") ? "query" : "process";
  const first = ranking(store, threads, leading, true);
  const others = names.filter((name) => name !== leading).map((name) => ranking(store, threads, name, false));
  const blockers = blockerTable(store, threads);
  const [extent, caveat] = [element("span", { id: "extent", class: "faint", role: "status" }), note()];
  store.watch(["span", "zoom", "filters"], () => {
    const totals = sumSamples(threads, store.selection, store.state.filters);
    for (const table of [first, blockers, ...others]) table.draw(totals);
    const { totalUs, coveredUs, longestCutMs } = totals;
    const load = coveredUs > 0 ? `${significant(totalUs / coveredUs)} active threads on average` : "not sampled";
    fill(extent, [`${spanText(store.selection, store.data.span)}: ${load}`]);
    const estimate = `The span cuts a step that sums ${age(longestCutMs)}, whose time is taken to be spread evenly.`;
    fill(caveat, [longestCutMs > LONG_PERIOD_MS && estimate]);
  });
  const grid = element("div", { class: "grid" }, ...others.map((table) => table.host));
  return [
    section("top", leading === "query" ? "Top queries" : "Top processes", [extent], caveat, first.host),
    section("blockers", "Blockers", [], blockers.host),
    section("labels", "By other labels", [], grid, note(threads.notes.join(" "))),
  ];
}
