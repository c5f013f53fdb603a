// A field that selects one item by searching titles and ids.

import { requestJson } from "./api.js";
import { createButton, createElement, createHint, createLabel } from "./dom.js";
import { Panel } from "./panel.js";

const MAX_MATCHES = 6;

/**
 * @param {string} initialText The title of the selected item, or "".
 * @param {(item: import("./types").Item | null) => void} onChange Gets null when the text is edited.
 */
export function createItemSearch(initialText, onChange) {
  const input = createElement("input", {
    type: "search",
    value: initialText,
    placeholder: "Search by title or id",
    autocomplete: "off",
    maxLength: 500,
  });
  const matches = new Panel();
  matches.element.classList.add("matches");

  /** @param {import("./types").Item} match */
  function createMatchButton(match) {
    const title = match.title ?? match.item;
    return createButton(match.detail ? `${title} (${match.detail})` : title, () => {
      input.value = title;
      matches.clear();
      onChange(match);
      input.dispatchEvent(new Event("change", { bubbles: true }));
      input.focus();
    });
  }

  input.oninput = () => {
    onChange(null);
    const query = input.value.trim();
    if (!query) return matches.clear();
    matches.load(async () => {
      /** @type {import("./types").Item[]} */
      const items = await requestJson(`items?n=${MAX_MATCHES}&q=${encodeURIComponent(query)}`);
      return items.length > 0 ? items.map(createMatchButton) : [createHint("No item matches.")];
    });
  };
  const label = createLabel("Item", input);
  return createElement("div", { className: "item-search" }, label, matches.element);
}
