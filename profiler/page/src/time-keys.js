// Selects a span on a chart with the keyboard, as text is selected: the arrows move a cursor, and Shift extends.

/** @import { Store } from "./store.js" */
import { within } from "./address.js";
import { episodeAt } from "./events.js";

export const KEYS_HELP =
  "The arrows, Page Up, Page Down, Home and End move the cursor, Shift with them selects, " +
  "Enter selects an episode, + and - zoom, and Escape clears.";

/** How many steps each key moves the cursor. */
const KEY_STEPS = new Map([
  ["ArrowLeft", -1],
  ["ArrowRight", 1],
  ["PageUp", -10],
  ["PageDown", 10],
  ["Home", -Infinity],
  ["End", Infinity],
]);

/**
 * @param {HTMLElement} chart
 * @param {Store} store
 * @param {() => number[]} edges The moments at which the cursor can stop, in order.
 * @param {(ms: number | null) => void} showCursor
 */
export function listenToKeys(chart, store, edges, showCursor) {
  /** @type {number | null} */
  let cursorMs = null;
  chart.addEventListener("blur", () => {
    cursorMs = null;
    showCursor(null);
  });
  chart.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.altKey || event.metaKey) return;
    const { span } = store.state;
    const fromMs = cursorMs ?? span?.end_ms ?? store.view.start_ms;
    const steps = KEY_STEPS.get(event.key);
    if (steps !== undefined) {
      cursorMs = stepped(edges(), fromMs, steps);
      // A selection grows from its end that the cursor is not at.
      const anchorMs = fromMs === span?.end_ms ? span.start_ms : fromMs === span?.start_ms ? span.end_ms : fromMs;
      const [start, end] = [anchorMs, cursorMs].sort((a, b) => a - b);
      if (event.shiftKey) store.update({ span: within(start, end, store.data.span) });
      showCursor(cursorMs);
    } else if (event.key === "Enter") store.update({ span: episodeAt(store.data, fromMs, 0) ?? span });
    else if (event.key === "Escape") store.update({ span: null });
    else if (event.key === "+") store.update({ zoom: around(store) });
    else if (event.key === "-") store.update({ zoom: null });
    else return;
    event.preventDefault();
  });
}

/**
 * The span to zoom to, which is the selection with a margin on each side.
 * @param {Store} store
 */
export function around({ state, data }) {
  if (!state.span) return state.zoom;
  const marginMs = (state.span.end_ms - state.span.start_ms) / 4;
  return within(state.span.start_ms - marginMs, state.span.end_ms + marginMs, data.span);
}

/**
 * @param {number[]} edges
 * @param {number} fromMs
 * @param {number} steps
 */
function stepped(edges, fromMs, steps) {
  const ahead = steps > 0 ? edges.filter((ms) => ms > fromMs) : edges.filter((ms) => ms < fromMs).reverse();
  return ahead[Math.min(Math.abs(steps), ahead.length) - 1] ?? fromMs;
}
