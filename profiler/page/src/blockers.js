// The table of blockers: each root that the selected threads waited behind, with the tree of its waiters.

/** @import { Step, Threads } from "./data.js" */
/** @import { Totals } from "./samples.js" */
/** @import { Store } from "./store.js" */
import { BLOCKER } from "./address.js";
import { element, fill, note } from "./dom.js";
import { chainEnds, dimensionIndex } from "./samples.js";
import { figures, labelRow, RowLimit, timeTable } from "./table.js";

/**
 * A root, or the like waiters that share a row.
 * @typedef {object} Party
 * @property {Step} step For a root, what it did for most of the time.
 * @property {number} ownUs How long these waiters waited themselves.
 * @property {number} allUs That time plus the time of everyone behind them.
 * @property {Set<number>} processes The labels of these waiters' processes.
 * @property {Map<string, Party>} waiters
 */

/** The most rows for the waiters of one holder, and the most levels of a tree. */
const MOST_WAITER_ROWS = 4;
const MOST_LEVELS = 6;
/** A root or a further waiter is listed only if it accounts for at least this share of the selected time. */
const LEAST_BLOCKED_SHARE = 0.005;

/**
 * Makes the table, and returns it with the function that fills it.
 * @param {Store} store
 * @param {Threads} threads
 */
export function blockerTable(store, threads) {
  const host = element("div", { class: "ranking" });
  const limit = new RowLimit(3);
  /** @param {Totals} totals */
  const draw = (totals) => {
    const roots = sumTrees(threads, totals).filter((root) => root.allUs >= LEAST_BLOCKED_SHARE * totals.totalUs);
    const rows = roots.slice(0, limit.count).flatMap((root) => {
      const label = threads.blockers[root.step.blocker];
      const cells = [...stepCells(threads, root.step), ...figures(root.allUs, totals)];
      return [labelRow(store, BLOCKER, label, cells), ...waiterRows(threads, root, totals, 0)];
    });
    if (rows.length === 0) {
      fill(host, [note("Next to nothing in this selection waited behind a known holder.")]);
      return;
    }
    fill(host, [
      timeTable(["HOLDER, AND ITS WAITERS", "DOING, OR WAITING FOR", "QUERY"], rows),
      limit.toggle(roots.length, () => draw(totals)),
      note("A holder's figures are those of all waits behind it. Its query is its current or its last one."),
    ]);
  };
  return { host, draw };
}

/**
 * The roots with their trees, the costliest first.
 * @param {Threads} threads
 * @param {Totals} totals
 */
function sumTrees(threads, { times }) {
  /** @type {Map<string, Party>} */
  const roots = new Map();
  /** @type {Party[]} */
  const parties = [];
  for (const step of threads.steps) {
    const siblings = step.parent === null ? roots : parties[step.parent].waiters;
    const key = step.parent === null ? String(step.blocker) : `${step.query} ${step.text}`;
    const party = siblings.get(key) ?? { step, ownUs: 0, allUs: 0, processes: new Set(), waiters: new Map() };
    siblings.set(key, party);
    parties.push(party);
  }
  const process = dimensionIndex(threads, "process");
  const stepTimes = new Float64Array(parties.length);
  for (const [index, sample] of threads.samples.entries()) {
    if (times[index] === 0) continue;
    for (const end of chainEnds(threads, sample)) {
      stepTimes[end] += times[index];
      parties[end].ownUs += times[index];
      parties[end].processes.add(sample[process]);
    }
  }
  /** @type {Map<Party, number>} */
  const longest = new Map();
  for (const [index, step] of [...threads.steps.entries()].reverse()) {
    const [party, us] = [parties[index], stepTimes[index]];
    party.allUs += us;
    if (step.parent !== null) stepTimes[step.parent] += us;
    // A step that has no text describes a root only if no other does.
    const weight = step.text === "" ? Math.sign(us) : us;
    if (weight <= (longest.get(party) ?? 0)) continue;
    longest.set(party, weight);
    party.step = step;
  }
  return costliest(roots);
}

/** @param {Map<string, Party>} parties */
function costliest(parties) {
  return [...parties.values()].filter((party) => party.allUs > 0).sort((a, b) => b.allUs - a.allUs);
}

/**
 * @param {Threads} threads
 * @param {Step} step
 */
function stepCells(threads, { text, query }) {
  const { key, title } = threads.dimensions[dimensionIndex(threads, "query")].labels[query];
  const statement = key === "" ? "" : title;
  return [element("td", {}, text), element("td", { class: "statement", title: statement }, statement)];
}

/**
 * @param {Threads} threads
 * @param {Party} holder
 * @param {Totals} totals
 * @param {number} level
 * @returns {HTMLElement[]}
 */
function waiterRows(threads, holder, totals, level) {
  const { labels } = threads.dimensions[dimensionIndex(threads, "process")];
  /** @type {(who: string, cells: HTMLElement[], us: number) => HTMLElement} */
  const row = (who, cells, us) => {
    const name = element("td", { class: "waiter" }, `\u2514 ${who}`);
    name.style.paddingLeft = `${0.6 + 1.2 * level}em`;
    return element("tr", {}, name, ...cells, ...figures(us, totals));
  };
  const waiters = costliest(holder.waiters);
  const leastUs = LEAST_BLOCKED_SHARE * totals.totalUs;
  const large = waiters.filter((waiter, index) => index === 0 || waiter.allUs >= leastUs).length;
  const rest = waiters.splice(level < MOST_LEVELS ? Math.min(large, MOST_WAITER_ROWS) : 0);
  const rows = waiters.flatMap((waiter) => {
    const processes = [...waiter.processes].map((process) => labels[process]);
    const count = `${processes.some((it) => it.key === null) ? "at least " : ""}${processes.length} processes`;
    // A holder in the middle of a chain has no time of its own if it is no target, or fails a filter.
    const who = processes.length === 0 ? "a process outside the selection" : processes[1] ? count : processes[0].title;
    return [row(who, stepCells(threads, waiter.step), waiter.ownUs), ...waiterRows(threads, waiter, totals, level + 1)];
  });
  const restUs = rest.reduce((sum, waiter) => sum + waiter.allUs, 0);
  return restUs >= leastUs ? [...rows, row("other waiters", [element("td", { colspan: "2" })], restUs)] : rows;
}
