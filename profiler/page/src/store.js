// Holds the page's data and the reader's choices, and tells each part of the page when those change.

/** @import { State } from "./address.js" */
/** @import { Explorer } from "./data.js" */
import { readAddress, writeAddress } from "./address.js";

export class Store {
  /** @type {{fields: (keyof State)[], draw: () => void}[]} */
  #watchers = [];

  /** @param {Explorer} data */
  constructor(data) {
    this.data = data;
    this.state = readAddress(location.hash, data);
    addEventListener("hashchange", () => this.#apply(readAddress(location.hash, data)));
  }

  /** The span that the charts show. */
  get view() {
    return this.state.zoom ?? this.data.span;
  }

  /** The span that the tables and the flamegraph follow. */
  get selection() {
    return this.state.span ?? this.view;
  }

  /**
   * Calls `draw` on `start`, and whenever one of these fields has changed.
   * @param {(keyof State)[]} fields
   * @param {() => void} draw
   */
  watch(fields, draw) {
    this.#watchers.push({ fields, draw });
  }

  /** Draws everything for the first time. Charts measure their elements, so those must be in the page by then. */
  start() {
    for (const { draw } of this.#watchers) draw();
  }

  /** @param {Partial<State>} changes */
  update(changes) {
    this.#apply({ ...this.state, ...changes });
    const address = new URL(location.href);
    address.hash = writeAddress(this.state, this.data);
    history.replaceState(null, "", address);
  }

  /**
   * Narrows the page to one label of a dimension, or undoes that if it is so already.
   * @param {string} name
   * @param {string} key
   */
  toggleFilter(name, key) {
    const filters = new Map(this.state.filters);
    if (filters.get(name) === key) filters.delete(name);
    else filters.set(name, key);
    this.update({ filters });
  }

  /** @param {State} state */
  #apply(state) {
    const earlier = this.state;
    this.state = state;
    for (const { fields, draw } of this.#watchers) {
      if (fields.some((field) => state[field] !== earlier[field])) draw();
    }
  }
}
