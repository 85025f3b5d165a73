// The tables of sampled time, whose rows narrow the page when they are clicked.

/** @import { Child } from "./dom.js" */
/** @import { Totals } from "./samples.js" */
/** @import { Label } from "./data.js" */
/** @import { Store } from "./store.js" */
import { button, element } from "./dom.js";
import { duration, percent, significant } from "./format.js";

/**
 * A table whose first column has names, followed by some others and then by those of `figures`.
 * @param {string[]} headings
 * @param {Child[]} rows
 */
export function timeTable(headings, rows) {
  const cells = [
    ...headings.map((heading) => element("th", { scope: "col" }, heading)),
    ...["THREADS", "SAMPLED", "SHARE"].map((heading) => element("th", { scope: "col", class: "number" }, heading)),
  ];
  return element("table", {}, element("thead", {}, element("tr", {}, ...cells)), element("tbody", {}, ...rows));
}

/**
 * The cells for a thread time: as a mean number of threads, as it is, and as a share of the selection.
 * @param {number} us
 * @param {Totals} totals
 */
export function figures(us, { coveredUs, totalUs }) {
  const texts = [significant(us / coveredUs), duration(us), percent(us, totalUs)];
  return texts.map((text) => element("td", { class: "number" }, text));
}

/**
 * The row of one label. A click anywhere on it, or on its button with the keyboard, toggles the label's filter.
 * @param {Store} store
 * @param {string} filter The name of the filter.
 * @param {Label} label
 * @param {Child[]} cells The cells after the label's own.
 */
export function labelRow(store, filter, { key, title, detail }, cells) {
  const small = detail && element("small", { title: detail }, detail);
  if (key === null) return element("tr", {}, element("td", { class: "name faint" }, title), ...cells);
  const isChosen = store.state.filters.get(filter) === key;
  const name = element("button", { type: "button", title, "data-id": key, "aria-pressed": String(isChosen) }, title);
  const row = element("tr", { class: "filter" }, element("td", { class: "name" }, name, small), ...cells);
  row.addEventListener("click", (event) => {
    // Selecting a row's text to copy it ends in a click too.
    const selected = getSelection();
    const isCopying = event.detail > 0 && !selected?.isCollapsed && selected?.containsNode(row, true);
    if (!isCopying) store.toggleFilter(filter, key);
  });
  return row;
}

/** How many of a table's rows are shown, and the button that changes it. */
export class RowLimit {
  /** How many more rows each press of the button shows. */
  static #STEP = 25;
  #usual;

  /** @param {number} usual */
  constructor(usual) {
    this.#usual = usual;
    this.count = usual;
  }

  /**
   * The button for a table with this many rows, if it needs one.
   * @param {number} rows
   * @param {() => void} redraw
   */
  toggle(rows, redraw) {
    const hasMore = rows > this.count;
    const change = () => {
      this.count = hasMore ? this.count + RowLimit.#STEP : this.#usual;
      redraw();
    };
    const text = hasMore ? `Show more (${rows - this.count} left)` : "Show fewer";
    return rows > this.#usual && button({ class: "link more", "data-id": "more" }, change, text);
  }
}
