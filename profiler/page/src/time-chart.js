// What every chart over time shares: its axis, its tooltip, and selecting a span on it.

/** @import { State } from "./address.js" */
/** @import { Span } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Store } from "./store.js" */
import { within } from "./address.js";
import { darkScheme, element, fill } from "./dom.js";
import { episodeAt, eventLines, eventOverlays } from "./events.js";
import { axisStyle, edgesOf, placeOver, timeAxis } from "./time-axis.js";
import { KEYS_HELP, listenToKeys } from "./time-keys.js";

/**
 * What one chart shows.
 * @typedef {object} Drawing
 * @property {number} height In pixels.
 * @property {number} top The value at the top of the vertical axis, which begins at zero.
 * @property {uPlot.Axis} axis The vertical axis.
 * @property {Span[]} spans The spans that have data. A selection snaps to their edges.
 * @property {uPlot.Series[]} [series]
 * @property {uPlot.AlignedData} [values]
 * @property {(plot: uPlot) => void} paint Draws over the series.
 * @property {(ms: number, value: number | null) => Child[]} describe The tooltip of a point, or of a whole moment.
 */

/** The width of the vertical axis in pixels. It is the same for all charts, so that their times line up. */
const AXIS_WIDTH = 64;
/** How near the pointer must be to an edge, an episode or a mark, in pixels. */
const REACH = 6;

export class TimeChart {
  /** @type {{plot: uPlot, drawing: Drawing, edges: number[]} | null} */
  #shown = null;
  #tooltip = element("div", { class: "tooltip", role: "status" });
  #selection = element("div", { class: "selection" });
  #store;

  /**
   * @param {Store} store
   * @param {string} label
   * @param {(keyof State)[]} fields What the drawing depends on, besides the zoom.
   * @param {() => Drawing} draw
   */
  constructor(store, label, fields, draw) {
    this.#store = store;
    this.element = element("div", { class: "chart", tabindex: "0", role: "application", "aria-label": label });
    this.element.append(element("p", { class: "note keys" }, KEYS_HELP));
    const redraw = () => this.#show(draw());
    store.watch(["zoom", ...fields], redraw);
    store.watch(["span"], () => this.#placeSelection());
    darkScheme.addEventListener("change", redraw);
    new ResizeObserver(() => {
      const [plot, width] = [this.#shown?.plot, this.element.clientWidth];
      if (plot && width > 0 && width !== plot.width) plot.setSize({ width, height: plot.height });
    }).observe(this.element);
    listenToKeys(
      this.element,
      store,
      () => this.#shown?.edges ?? [],
      (ms) => this.#moveCursor(ms),
    );
  }

  /** @param {Drawing} drawing */
  #show(drawing) {
    const { view, data } = this.#store;
    this.#shown?.plot.destroy();
    /** @type {uPlot.Options} */
    const options = {
      width: this.element.clientWidth,
      height: drawing.height,
      padding: [14, 28, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: true, y: false, setScale: false, dist: 3 } },
      scales: { x: { time: false, range: [view.start_ms, view.end_ms] }, y: { range: [0, drawing.top] } },
      axes: [timeAxis(), { ...axisStyle(), size: AXIS_WIDTH, ...drawing.axis }],
      series: [{}, ...(drawing.series ?? [{}])],
      hooks: {
        draw: [drawing.paint],
        setCursor: [(plot) => this.#describe(plot)],
        setSelect: [(plot) => this.#selectDragged(plot)],
      },
    };
    const nothing = [view.start_ms, view.end_ms];
    const plot = new uPlot(options, drawing.values ?? [nothing, [null, null]], this.element);
    plot.over.append(element("div", { class: "veil" }, this.#selection), ...eventOverlays(data, view), this.#tooltip);
    // The library stops the click that ends a drag before it gets here.
    plot.over.addEventListener("click", (event) => {
      const ms = plot.posToVal(event.clientX - plot.over.getBoundingClientRect().left, "x");
      this.#store.update({ span: episodeAt(data, ms, this.#reachMs(plot)) });
    });
    this.#shown = { plot, drawing, edges: edgesOf(drawing.spans, view) };
    this.#tooltip.hidden = true;
    this.#placeSelection();
  }

  #placeSelection() {
    const { span } = this.#store.state;
    if (span) placeOver(this.#selection, span, this.#store.view);
    else this.#selection.hidden = true;
  }

  /** @param {uPlot} plot */
  #reachMs(plot) {
    return plot.posToVal(REACH, "x") - plot.posToVal(0, "x");
  }

  /** @param {uPlot} plot */
  #selectDragged(plot) {
    const { left, width } = plot.select;
    if (width === 0) return;
    const dragged = [left, left + width].map((x) => plot.posToVal(x, "x"));
    const [start, end] = dragged.map((ms) => {
      const near = (this.#shown?.edges ?? []).filter((edge) => Math.abs(edge - ms) <= this.#reachMs(plot));
      return near.sort((a, b) => Math.abs(a - ms) - Math.abs(b - ms))[0] ?? ms;
    });
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    const { view } = this.#store;
    this.#store.update({ span: within(start, end, view) ?? within(dragged[0], dragged[1], view) });
  }

  /** @param {number | null} ms */
  #moveCursor(ms) {
    const plot = this.#shown?.plot;
    if (!plot) return;
    plot.setCursor({ left: ms === null ? -10 : plot.valToPos(ms, "x"), top: 0 }, false);
    this.#showTooltip(plot, ms, null);
  }

  /** @param {uPlot} plot */
  #describe(plot) {
    const { left = -1, top = 0 } = plot.cursor;
    this.#showTooltip(plot, left < 0 ? null : plot.posToVal(left, "x"), plot.posToVal(top, "y"));
  }

  /**
   * @param {uPlot} plot
   * @param {number | null} ms
   * @param {number | null} value
   */
  #showTooltip(plot, ms, value) {
    this.#tooltip.hidden = ms === null;
    if (ms === null || !this.#shown) return;
    const { view, data } = this.#store;
    const lines = this.#shown.drawing.describe(Math.min(ms, view.end_ms - 1), value);
    fill(this.#tooltip, [...lines, ...eventLines(data, ms, this.#reachMs(plot))]);
    const x = plot.valToPos(ms, "x");
    this.#tooltip.style.left = `${x}px`;
    this.#tooltip.classList.toggle("flipped", x > plot.over.clientWidth / 2);
  }
}
