// Builds elements. Strings always become text nodes, so nothing from a traced program is ever parsed as markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * Makes an element. An attribute whose value is undefined is left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | undefined>} attributes
 * @param {Child[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) made.setAttribute(name, value);
  }
  fill(made, children);
  return made;
}

/**
 * Replaces an element's children. If one of them had the keyboard's focus, the new one with the same `data-id`
 * gets it, or else the element itself.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, children) {
  const focused = document.activeElement;
  const hadFocus = focused instanceof HTMLElement && focused !== parent && parent.contains(focused);
  parent.replaceChildren(...children.flatMap((child) => child || []));
  if (!hadFocus) return;
  const candidates = /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("[data-id]")]);
  const successor = candidates.find((candidate) => candidate.dataset.id === focused.dataset.id);
  if (!successor && !parent.hasAttribute("tabindex")) parent.tabIndex = -1;
  (successor ?? parent).focus({ preventScroll: true });
}

/**
 * @param {Record<string, string | undefined>} attributes
 * @param {() => void} act
 * @param {Child[]} children
 */
export function button(attributes, act, ...children) {
  const made = element("button", { type: "button", ...attributes }, ...children);
  made.addEventListener("click", act);
  return made;
}

/**
 * A row of buttons of which one is pressed.
 * @param {string} label
 * @param {{name: string, title: string}[]} options
 * @param {string} chosen The name of the pressed option.
 * @param {(name: string) => void} choose
 */
export function choices(label, options, chosen, choose) {
  const buttons = options.map(({ name, title }) =>
    button({ "data-id": name, "aria-pressed": String(name === chosen) }, () => choose(name), title),
  );
  return element("div", { class: "choices", role: "group", "aria-label": label }, ...buttons);
}

/** @param {string} colour */
export function swatch(colour) {
  const made = element("span", { class: "swatch" });
  made.style.background = colour;
  return made;
}

/** @param {Child[]} children */
export function note(...children) {
  return element("p", { class: "note" }, ...children);
}

/**
 * A section of the page with a heading, and some controls beside that.
 * @param {string} id
 * @param {string} heading
 * @param {Child[]} controls
 * @param {Child[]} children
 */
export function section(id, heading, controls, ...children) {
  return element("section", { id }, element("header", {}, element("h2", {}, heading), ...controls), ...children);
}

/** Matches while the reader prefers a dark page. */
export const darkScheme = matchMedia("(prefers-color-scheme: dark)");

/**
 * The value of one of the style sheet's colours, for drawing on a canvas.
 * @param {string} name
 */
export function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}
