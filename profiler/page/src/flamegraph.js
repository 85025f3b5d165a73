// The flamegraph's section: its modes, its search, and what it says about the span and the filters that it follows.

/** @import { FlameMode, Stacks } from "./data.js" */
/** @import { Store } from "./store.js" */
import { choices, element, fill, note, section, swatch } from "./dom.js";
import { duration, percent, spanText } from "./format.js";
import { Frames } from "./frames.js";
import { CallTree, columnsFor, followedFilters, frameWidths } from "./stacks.js";

/**
 * @param {Store} store
 * @param {Stacks} stacks
 */
export function flameSection(store, stacks) {
  const tree = new CallTree(stacks);
  const frames = new Frames(tree, stacks.shades);
  const [modes, scope] = [element("div"), element("p", { id: "flame-scope" })];
  const matched = element("span", { id: "matched", role: "status" });
  const search = element("input", { id: "search", type: "search", placeholder: "Part of a name", spellcheck: "false" });
  search.addEventListener("input", () => store.update({ search: search.value }));
  const hideIdle = element("input", { id: "hide-idle", type: "checkbox" });
  hideIdle.addEventListener("change", () => store.update({ hidesIdle: hideIdle.checked }));
  const idleControl = element("label", {}, hideIdle, " Hide idle time");

  store.watch(["span", "zoom", "filters", "mode", "search", "hidesIdle"], () => {
    const { state } = store;
    const mode = stacks.modes.find(({ name }) => name === state.mode) ?? stacks.modes[0];
    fill(modes, [choices("Kind of time", stacks.modes, mode.name, (name) => store.update({ mode: name }))]);
    if (search.value !== state.search) search.value = state.search;
    hideIdle.checked = state.hidesIdle;
    idleControl.hidden = !stacks.stacks.some(([, flags]) => flags & mode.flag && flags & stacks.idle_flag);
    const columns = columnsFor(stacks, store.selection);
    const widths = frameWidths(stacks, columns, mode, state);
    const { matches, us } = tree.search(state.search, widths);
    frames.show(widths, matches);
    fill(matched, [state.search !== "" && `${percent(us, widths[0])} matched`]);
    fill(scope, [describeSpan(store, columns, mode, widths[0]), ...describeFilters(store, stacks)]);
  });

  const keys = stacks.shades.map(([meaning, rgb]) => element("span", {}, swatch(`rgb(${rgb.join(" ")})`), meaning));
  const controls = [modes, idleControl, element("label", {}, "Search ", search), matched];
  const help =
    "Click a frame to zoom to it, and the top one to zoom out. With the keyboard, use the arrows, Enter and Escape.";
  return section(
    "flamegraph",
    "Flamegraph",
    [element("div", { class: "controls" }, ...controls)],
    scope,
    frames.status,
    frames.element,
    element("div", { class: "legend" }, ...keys),
    note(help),
    note(["In the whole capture:", ...stacks.notes].join(" ")),
  );
}

/**
 * Says which span the flamegraph shows, which need not be the selected one.
 * @param {Store} store
 * @param {Stacks["columns"]} columns
 * @param {FlameMode} mode
 * @param {number} totalUs
 */
function describeSpan({ selection, data }, columns, mode, totalUs) {
  if (columns.length === 0) return "No stacks were sampled in this span.";
  const shown = { start_ms: columns[0].start_ms, end_ms: Math.max(...columns.map((column) => column.end_ms)) };
  const offMs = Math.abs(shown.start_ms - selection.start_ms) + Math.abs(shown.end_ms - selection.end_ms);
  const isOff = offMs > 0.05 * (selection.end_ms - selection.start_ms);
  const tracedUs = columns.reduce((sum, column) => sum + column.traced_us, 0);
  const isPartial = mode.needs_tracing && tracedUs < 950 * (shown.end_ms - shown.start_ms);
  return [
    `${mode.title} from ${spanText(shown, data.span)}: ${totalUs > 0 ? duration(totalUs) : "none"}.`,
    isOff && "Stacks are kept only for whole time slices, and these are the nearest to the selection.",
    isPartial && `This kind of time is known only for the ${duration(tracedUs)} that were traced.`,
  ]
    .filter(Boolean)
    .join(" ");
}

/**
 * Says which filters the flamegraph follows, and which it cannot.
 * @param {Store} store
 * @param {Stacks} stacks
 */
function describeFilters({ state }, stacks) {
  const [names, known] = [[...state.filters.keys()], followedFilters(stacks)];
  const [followed, ignored] = [true, false].map((is) => names.filter((name) => known.includes(name) === is));
  const list = new Intl.ListFormat("en-GB");
  return [
    followed.length > 0 && ` It is narrowed to the stacks that carry the chosen ${list.format(followed)}.`,
    followed.includes("query") && " A stack can lack its query, as in a wait for a table while a statement is parsed.",
    ignored.length > 0 &&
      element("em", {}, ` It is not narrowed by ${list.format(ignored)}, which its stacks do not carry.`),
  ];
}
