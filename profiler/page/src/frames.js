// Draws a flamegraph's frames with the root at the top, and zooms to the one that is clicked or chosen by keyboard.

/** @import { Stacks } from "./data.js" */
/** @import { CallTree } from "./stacks.js" */
import { element, fill } from "./dom.js";
import { duration, percent } from "./format.js";

/** The height of a frame in pixels. */
const FRAME_HEIGHT = 18;
/** Frames with less than this share of the graph's width are not drawn, and those under the second have no name. */
const LEAST_FRAME_SHARE = 0.001;
const LEAST_NAMED_SHARE = 0.018;

export class Frames {
  element = element("div", { id: "frames", tabindex: "0", role: "application", "aria-label": "Flamegraph" });
  /** Describes the frame under the pointer or the keyboard's cursor. */
  status = element("p", { id: "frame-status", role: "status" });
  /** @type {Float64Array} */
  #widths = new Float64Array(1);
  /** @type {boolean[]} */
  #matches = [];
  /** @type {Map<number, HTMLElement>} */
  #drawn = new Map();
  #zoomed = 0;
  #current = 0;
  #tree;
  #shades;

  /**
   * @param {CallTree} tree
   * @param {Stacks["shades"]} shades
   */
  constructor(tree, shades) {
    this.#tree = tree;
    this.#shades = shades;
    /** @type {(act: (node: number) => void) => (event: Event) => void} */
    const onFrame = (act) => (event) => {
      if (event.target instanceof HTMLElement && event.target.dataset.node) act(Number(event.target.dataset.node));
    };
    const [zoom, point] = [onFrame((node) => this.#zoom(node)), onFrame((node) => this.#point(node))];
    this.element.addEventListener("click", zoom);
    this.element.addEventListener("mouseover", point);
    this.element.addEventListener("keydown", (event) => this.#press(event));
  }

  /**
   * @param {Float64Array} widths
   * @param {boolean[]} matches
   */
  show(widths, matches) {
    this.#widths = widths;
    this.#matches = matches;
    this.#zoom(widths[this.#zoomed] > 0 ? this.#zoomed : 0);
  }

  /** @param {number} zoomed */
  #zoom(zoomed) {
    const [{ parents, children }, widths] = [this.#tree, this.#widths];
    this.#zoomed = zoomed;
    this.#drawn.clear();
    const callers = [];
    for (let node = zoomed; node !== 0; node = parents[node]) callers.unshift(parents[node]);
    for (const [depth, node] of callers.entries()) this.#draw(node, depth, 0, 1).classList.add("caller");
    const pending = widths[zoomed] > 0 ? [{ node: zoomed, depth: callers.length, left: 0 }] : [];
    let rows = 0;
    for (const { node, depth, left } of pending) {
      this.#draw(node, depth, left, widths[node] / widths[zoomed]);
      rows = depth + 1;
      let next = left;
      for (const child of children[node]) {
        const share = widths[child] / widths[zoomed];
        if (share >= LEAST_FRAME_SHARE) pending.push({ node: child, depth: depth + 1, left: next });
        next += share;
      }
    }
    const canvas = element("div", {}, ...this.#drawn.values());
    canvas.style.height = `${rows * FRAME_HEIGHT}px`;
    fill(this.element, [canvas]);
    this.element.hidden = rows === 0;
    this.status.hidden = rows === 0;
    this.#point(zoomed);
  }

  /**
   * @param {number} node
   * @param {number} depth
   * @param {number} left
   * @param {number} share
   */
  #draw(node, depth, left, share) {
    const [name, shade] = this.#tree.frames[node];
    const attributes = { "data-node": String(node), title: name, class: this.#matches[node] ? "match" : undefined };
    const frame = element("div", attributes, share >= LEAST_NAMED_SHARE && name);
    Object.assign(frame.style, { top: `${depth * FRAME_HEIGHT}px`, left: `${100 * left}%`, width: `${100 * share}%` });
    if (shade !== null && !this.#matches[node]) frame.style.background = `rgb(${this.#shades[shade][1].join(" ")})`;
    this.#drawn.set(node, frame);
    return frame;
  }

  /** @param {number} node */
  #point(node) {
    this.#drawn.get(this.#current)?.classList.remove("current");
    this.#drawn.get(node)?.classList.add("current");
    this.#current = node;
    const figures = `${duration(this.#widths[node])}, ${percent(this.#widths[node], this.#widths[0])}`;
    fill(this.status, [element("strong", {}, figures), " ", this.#tree.frames[node][0]]);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.ctrlKey || event.altKey || event.metaKey) return;
    const [{ parents, children }, node] = [this.#tree, this.#current];
    /** @param {number} parent */
    const drawnUnder = (parent) => children[parent].filter((child) => this.#drawn.has(child));
    const siblings = node === 0 ? [0] : drawnUnder(parents[node]);
    const moves = new Map([
      ["ArrowUp", parents[node]],
      ["ArrowDown", drawnUnder(node).sort((a, b) => this.#widths[b] - this.#widths[a])[0]],
      ["ArrowLeft", siblings[siblings.indexOf(node) - 1]],
      ["ArrowRight", siblings[siblings.indexOf(node) + 1]],
    ]);
    if (moves.has(event.key)) this.#point(moves.get(event.key) ?? node);
    else if (event.key === "Enter") this.#zoom(node);
    else if (event.key === "Escape") this.#zoom(0);
    else return;
    event.preventDefault();
    this.#drawn.get(this.#current)?.scrollIntoView({ block: "nearest" });
  }
}
