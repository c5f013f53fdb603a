// DOM construction. Strings become text nodes and are never parsed as HTML.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Create an element. A child that is false or nullish is omitted.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[NoInfer<Tag>]>} properties
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  setChildren(element, ...children);
  // The properties are set last, since the `value` of a select needs its options.
  return Object.assign(element, properties);
}

/**
 * @param {Element} parent
 * @param {...Child} children
 */
export function setChildren(parent, ...children) {
  parent.replaceChildren(...children.map((child) => child || ""));
}

/**
 * Create a labelled region.
 * @param {string} title
 * @param {...Child} children
 */
export function createCard(title, ...children) {
  const heading = createElement("h2", {}, title);
  return createElement("section", { className: "card", ariaLabel: title }, heading, ...children);
}

/** @param {...Child} children */
export const createHint = (...children) => createElement("p", { className: "hint" }, ...children);

/** @param {...Child} children */
export const createRow = (...children) => createElement("div", { className: "row" }, ...children);

/** @param {string} message */
export const createAlert = (message) =>
  createElement("p", { className: "error", role: "alert" }, message);

/**
 * @param {string} text
 * @param {() => unknown} onclick
 */
export const createButton = (text, onclick) =>
  createElement("button", { type: "button", onclick }, text);

/**
 * @param {string} text
 * @param {HTMLElement} control
 */
export function createLabel(text, control) {
  // Otherwise the accessible name of a select would include its options.
  control.ariaLabel = text;
  return createElement("label", {}, text, control);
}

/**
 * @param {[value: string, text: string][]} options
 * @param {string} value The selected option.
 * @param {(value: string) => unknown} onChange
 */
export function createSelect(options, value, onChange) {
  const select = createElement("select", { value }, ...options.map(([v, t]) => new Option(t, v)));
  select.onchange = () => onChange(select.value);
  return select;
}

/**
 * Create a table that scrolls horizontally if it is wider than its parent.
 * @param {string} label The accessible name.
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function createTable(label, headings, rows) {
  const createCells = (/** @type {"th" | "td"} */ tag, /** @type {Child[]} */ cells) =>
    createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  const table = createElement(
    "table",
    { ariaLabel: label },
    createElement("thead", {}, createCells("th", headings)),
    createElement("tbody", {}, ...rows.map((cells) => createCells("td", cells))),
  );
  return createElement("div", { className: "table", tabIndex: 0 }, table);
}

/** @param {import("./types").ListReply} list */
export function createItemList({ items, notes }) {
  const entries = items.map(({ item, title, reason }) =>
    createElement(
      "li",
      {},
      createElement("span", { className: "title" }, title ?? item),
      reason && createElement("span", { className: "reason" }, reason),
    ),
  );
  return createElement(
    "div",
    {},
    ...notes.map((note) => createElement("p", { className: "hint warning" }, note)),
    entries.length > 0
      ? createElement("ol", { className: "list" }, ...entries)
      : createHint("The list is empty."),
  );
}
