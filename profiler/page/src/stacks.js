// Sums the stacks of a selection into the widths of a flamegraph's frames.

/** @import { State } from "./address.js" */
/** @import { FlameMode, Span, Stacks } from "./data.js" */
import { overlap } from "./samples.js";

/** The call tree, in which node 0 is the root and every parent precedes its children. */
export class CallTree {
  /** @param {Stacks} stacks */
  constructor({ nodes, frames }) {
    this.parents = [0, ...nodes.map(([parent]) => parent)];
    /** @type {[name: string, shade: number | null][]} */
    this.frames = [["all", null], ...nodes.map(([, frame]) => frames[frame])];
    /** @type {number[][]} */
    this.children = this.parents.map(() => []);
    for (const [index, [parent]] of nodes.entries()) this.children[parent].push(index + 1);
  }

  /**
   * Marks the nodes whose name contains some text in any case, and sums the time that is under any of them.
   * @param {string} text
   * @param {Float64Array} widths
   */
  search(text, widths) {
    const wanted = text.toLowerCase();
    const matches = this.frames.map(([name], node) => wanted !== "" && node > 0 && name.toLowerCase().includes(wanted));
    const isCounted = [false];
    let us = 0;
    for (let node = 1; node < matches.length; node++) {
      const isUnderMatch = isCounted[this.parents[node]];
      isCounted.push(isUnderMatch || matches[node]);
      if (matches[node] && !isUnderMatch) us += widths[node];
    }
    return { matches, us };
  }
}

/**
 * The names of the filters that stacks have the labels for.
 * @param {Stacks} stacks
 */
export function followedFilters({ waits, queries }) {
  return [waits.length > 0 && "wait", queries.some((key) => key !== "") && "query"].flatMap((name) => name || []);
}

/**
 * The columns of time that stand for a span: those that lie mostly in it, or failing that, all that touch it.
 * @param {Stacks} stacks
 * @param {Span} span
 */
export function columnsFor({ columns }, span) {
  const mostly = columns.filter((column) => 2 * overlap(column, span) >= Math.max(1, column.end_ms - column.start_ms));
  return mostly.length > 0 ? mostly : columns.filter((column) => overlap(column, span) > 0);
}

/**
 * The time under each node of the tree.
 * @param {Stacks} stacks
 * @param {Stacks["columns"]} columns
 * @param {FlameMode} mode
 * @param {State} state
 */
export function frameWidths(stacks, columns, mode, { filters, hidesIdle }) {
  const followed = followedFilters(stacks);
  const [wait, query] = ["wait", "query"].map((name) => (followed.includes(name) ? filters.get(name) : undefined));
  const passes = stacks.stacks.map(
    ([, flags, ownWait, ownQuery]) =>
      (flags & mode.flag) !== 0 &&
      !(hidesIdle && flags & stacks.idle_flag) &&
      (wait === undefined || stacks.waits[ownWait] === wait) &&
      (query === undefined || stacks.queries[ownQuery] === query),
  );
  const widths = new Float64Array(stacks.nodes.length + 1);
  for (const { times } of columns) {
    for (const [stack, us] of times) {
      if (passes[stack]) widths[stacks.stacks[stack][0]] += us;
    }
  }
  for (let node = stacks.nodes.length; node > 0; node--) widths[stacks.nodes[node - 1][0]] += widths[node];
  return widths;
}
