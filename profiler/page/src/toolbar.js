// The bar that stays in view, says what is selected, and undoes any of it.

/** @import { Store } from "./store.js" */
import { filterLabels, within } from "./address.js";
import { button, element, fill } from "./dom.js";
import { age, clock, parseMoment } from "./format.js";
import { around } from "./time-keys.js";

/** @param {Store} store */
export function toolbar(store) {
  const [from, to] = ["from", "to"].map((id) => element("input", { id, autocomplete: "off", spellcheck: "false" }));
  const rest = element("div", { class: "chips" });
  /** @type {(input: HTMLInputElement, ms: number) => number} */
  const typed = (input, ms) => (input.value === clock(ms, store.data.span) ? ms : parseMoment(input.value, ms));
  for (const input of [from, to]) {
    input.addEventListener("change", () => {
      const { start_ms, end_ms } = store.selection;
      const span = within(typed(from, start_ms), typed(to, end_ms), store.data.span);
      input.setAttribute("aria-invalid", String(!span));
      if (span) store.update({ span });
    });
  }
  store.watch(["span", "zoom", "filters"], () => {
    const { start_ms, end_ms } = store.selection;
    for (const [index, input] of [from, to].entries()) {
      input.value = clock([start_ms, end_ms][index], store.data.span);
      input.size = input.value.length;
      input.removeAttribute("aria-invalid");
    }
    fill(rest, [element("span", { class: "faint" }, `UTC (${age(end_ms - start_ms)})`), ...undoButtons(store)]);
  });
  const fields = [element("label", {}, "From ", from), element("label", {}, "to ", to)];
  return element("div", { id: "toolbar", role: "group", "aria-label": "Selection" }, ...fields, rest);
}

/** @param {Store} store */
function undoButtons(store) {
  const { span, zoom, filters } = store.state;
  const chips = [...filters].map(([name, key]) => {
    const labels = filterLabels(store.data).get(name);
    const text = `${name}: ${labels?.find((label) => label.key === key)?.title}`;
    const attributes = { class: "chip", "data-id": name, title: text, "aria-label": `Remove the filter ${text}` };
    return button(attributes, () => store.toggleFilter(name, key), element("span", {}, text), "\u00d7");
  });
  const reset = () => store.update({ span: null, zoom: null, filters: new Map() });
  const isNarrowed = span !== null || zoom !== null || filters.size > 0;
  return [
    span && button({ "data-id": "zoom in" }, () => store.update({ zoom: around(store) }), "Zoom in"),
    zoom && button({ "data-id": "zoom out" }, () => store.update({ zoom: null }), "Zoom out"),
    span && button({ "data-id": "clear" }, () => store.update({ span: null }), "Clear span"),
    ...chips,
    isNarrowed
      ? button({ "data-id": "reset" }, reset, "Reset all")
      : element("span", { class: "faint" }, "Drag over a chart to select a span. Click a row to narrow to it."),
  ];
}
