// What the reader has chosen, and how the address's fragment keeps it. Whatever a fragment says that the page
// does not have is ignored.

/** @import { Explorer, Label, Span } from "./data.js" */
import { parseMoment, timestamp } from "./format.js";

/**
 * @typedef {object} State
 * @property {Span | null} span The selected span, or null for all time.
 * @property {Span | null} zoom The span that the charts show, or null for all time.
 * @property {ReadonlyMap<string, string>} filters The key of the one label that counts, by its dimension's name.
 * @property {string} stack The name of the dimension by which the chart is stacked.
 * @property {string} operation The title of the latency heatmap.
 * @property {string} mode The name of the flamegraph's mode.
 * @property {string} search
 * @property {boolean} hidesIdle Whether the flamegraph leaves idle time out.
 */

/** The name of the filter that keeps the waits behind one root. */
export const BLOCKER = "blocker";

/**
 * The labels that a filter can have, by the filter's name.
 * @param {Explorer} data
 * @returns {Map<string, Label[]>}
 */
export function filterLabels({ threads }) {
  const dimensions = threads ? [...threads.dimensions, { name: BLOCKER, labels: threads.blockers }] : [];
  return new Map(dimensions.map(({ name, labels }) => [name, labels]));
}

/**
 * The part of a span that lies within another, or null if there is none.
 * @param {number} startMs
 * @param {number} endMs
 * @param {Span} bounds
 * @returns {Span | null}
 */
export function within(startMs, endMs, bounds) {
  const start_ms = Math.round(Math.max(startMs, bounds.start_ms));
  const end_ms = Math.round(Math.min(endMs, bounds.end_ms));
  return start_ms < end_ms ? { start_ms, end_ms } : null;
}

/**
 * @param {string} fragment
 * @param {Explorer} data
 * @returns {State}
 */
export function readAddress(fragment, data) {
  const fields = new URLSearchParams(fragment.replace(/^#/, ""));
  /** @param {string} name */
  const span = (name) => {
    const [start, end] = (fields.get(name) ?? "").split("..").map((text) => parseMoment(text, data.span.start_ms));
    return within(start, end ?? Number.NaN, data.span);
  };
  /** @type {(name: string, known: string[] | undefined, usual?: string) => string} */
  const oneOf = (name, known = [], usual = known[0] ?? "") => known.find((it) => it === fields.get(name)) ?? usual;
  const filters = new Map();
  for (const [name, labels] of filterLabels(data)) {
    const key = fields.get(name);
    if (key !== null && labels.some((label) => label.key === key)) filters.set(name, key);
  }
  const dimensions = data.threads?.dimensions.map((dimension) => dimension.name);
  const operations = data.latency?.maps.map((map) => map.title);
  const modes = data.stacks?.modes.map((mode) => mode.name);
  return {
    span: span("span"),
    zoom: span("zoom"),
    filters,
    stack: oneOf("stack", dimensions),
    operation: oneOf("latency", operations),
    mode: oneOf("flame", modes, data.stacks?.first_mode),
    search: fields.get("search") ?? "",
    hidesIdle: fields.get("idle") === "hidden",
  };
}

/**
 * The fragment, without its "#", that has everything in which a state differs from the page's first.
 * @param {State} state
 * @param {Explorer} data
 */
export function writeAddress(state, data) {
  /** @type {(span: Span | null) => string} */
  const spanField = (span) => (span ? `${timestamp(span.start_ms)}..${timestamp(span.end_ms)}` : "");
  /** @type {(state: State) => [string, string][]} */
  const fieldsOf = (it) => [
    ["span", spanField(it.span)],
    ["zoom", spanField(it.zoom)],
    ["stack", it.stack],
    ["latency", it.operation],
    ["flame", it.mode],
    ["search", it.search],
    ["idle", it.hidesIdle ? "hidden" : ""],
  ];
  const usual = fieldsOf(readAddress("", data));
  const changed = fieldsOf(state).filter(([, value], index) => value !== usual[index][1]);
  return new URLSearchParams([...changed, ...state.filters]).toString().replaceAll("%3A", ":");
}
