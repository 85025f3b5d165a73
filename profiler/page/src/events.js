// Shows episodes and marks: over the charts, in their tooltips, and as a list.

/** @import { Explorer, Span } from "./data.js" */
/** @import { Store } from "./store.js" */
import { within } from "./address.js";
import { button, element, fill } from "./dom.js";
import { capitalised, clock, spanText } from "./format.js";
import { placeOver } from "./time-axis.js";

/** The most events that are listed before the reader asks for all, and the most marks in a tooltip. */
const LISTED_EVENTS = 6;

/**
 * The shortest episode at a moment, since one can lie within another, or else one within reach of it.
 * @param {Explorer} data
 * @param {number} ms
 * @param {number} reachMs
 */
function findEpisode({ episodes }, ms, reachMs) {
  const byLength = episodes.toSorted((a, b) => a.end_ms - a.start_ms - (b.end_ms - b.start_ms));
  /** @param {number} margin */
  const find = (margin) => byLength.find((it) => it.start_ms - margin <= ms && ms < it.end_ms + margin);
  return find(0) ?? find(reachMs);
}

/**
 * The span of the episode at or near a moment.
 * @param {Explorer} data
 * @param {number} ms
 * @param {number} reachMs
 */
export function episodeAt(data, ms, reachMs) {
  const episode = findEpisode(data, ms, reachMs);
  return episode ? within(episode.start_ms, episode.end_ms, data.span) : null;
}

/**
 * The elements that shade the episodes and flag the marks on a chart.
 * @param {Explorer} data
 * @param {Span} view
 */
export function eventOverlays({ episodes, marks }, view) {
  return [
    ...episodes.map((episode) => placeOver(element("div", { class: "episode" }), episode, view)),
    ...marks.map(({ at_ms, kind }) =>
      placeOver(element("div", { class: "mark", "data-kind": kind }), { start_ms: at_ms, end_ms: at_ms }, view),
    ),
  ];
}

/**
 * A tooltip's lines on the events near a moment.
 * @param {Explorer} data
 * @param {number} ms
 * @param {number} reachMs
 */
export function eventLines(data, ms, reachMs) {
  const episode = findEpisode(data, ms, reachMs);
  const marks = data.marks.filter((mark) => Math.abs(mark.at_ms - ms) <= reachMs).slice(0, LISTED_EVENTS);
  const lines = marks.map(({ kind, text }) => `${capitalised(kind)}: ${text}`);
  if (episode) lines.unshift(`Episode: ${episode.cause}`);
  return lines.map((line) => element("p", { class: "event" }, line));
}

/**
 * The list of the events that the charts show, in time order. Each episode is a button that selects it.
 * @param {Store} store
 */
export function eventList(store) {
  const list = element("ul", { class: "events" });
  const { data } = store;
  let showsAll = false;
  const draw = () => {
    const { view, state } = store;
    const episodes = data.episodes.map((episode, index) => {
      const span = within(episode.start_ms, episode.end_ms, data.span);
      const isChosen = span !== null && span.start_ms === state.span?.start_ms && span.end_ms === state.span.end_ms;
      const attributes = { class: "link", "data-id": `episode ${index}`, "aria-pressed": String(isChosen) };
      const choose = button(
        attributes,
        () => store.update({ span: isChosen ? null : span }),
        spanText(episode, data.span),
      );
      return {
        ...episode,
        item: element("li", { "data-kind": "episode", title: episode.cause }, choose, " ", episode.cause),
      };
    });
    const marks = data.marks.map(({ at_ms, kind, text }) => {
      const when = element("span", { class: "faint" }, `${clock(at_ms, data.span)} ${kind}`);
      return {
        start_ms: at_ms,
        end_ms: at_ms,
        item: element("li", { "data-kind": kind, title: text }, when, " ", text),
      };
    });
    const events = [...episodes, ...marks].filter((it) => it.end_ms >= view.start_ms && it.start_ms <= view.end_ms);
    const shown = events.slice(0, showsAll ? undefined : LISTED_EVENTS).sort((a, b) => a.start_ms - b.start_ms);
    const toggle = () => {
      showsAll = !showsAll;
      draw();
    };
    const more = button(
      { class: "link", "data-id": "more" },
      toggle,
      showsAll ? "Show fewer" : `Show all ${events.length}`,
    );
    fill(list, [...shown.map((event) => event.item), events.length > LISTED_EVENTS && element("li", {}, more)]);
  };
  store.watch(["span", "zoom"], draw);
  return list;
}
