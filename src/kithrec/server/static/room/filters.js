// The host's filters. The form is drawn once, so that a new shortlist never interrupts typing.
import { card, draw, el, soft } from "./dom.js";
import { change } from "./link.js";

function form({ filters, offered }) {
  const number = (name, label, min, max) =>
    el("label", {}, label, el("input", { type: "number", name, min, max, value: filters[name] ?? "" }));
  const box = (name, value, label, checked) =>
    el("label", { className: "check" }, el("input", { type: "checkbox", name, value, checked }), label);
  const categories = [...new Set([...offered.categories, ...filters.without])].sort();
  const fields = el(
    "form",
    { onchange: () => fields.requestSubmit(), onsubmit: (event) => save(event, fields) },
    el(
      "div",
      { className: "row" },
      offered.year && [number("year_from", "From year", 1000, 3000), number("year_to", "To year", 1000, 3000)],
      offered.runtime && number("most_minutes", "Most minutes", 1, 10000),
    ),
    box("repeats", "yes", "Allow titles that some have seen", filters.repeats),
    categories.length > 0 &&
      el(
        "fieldset",
        {},
        el("legend", {}, "Leave out"),
        categories.map((name) => box("without", name, name, filters.without.includes(name))),
      ),
    !offered.runtime && soft("To limit the length too, give the titles a runtime with --items."),
    el("button", { hidden: true }),
  );
  return card("Filters", fields);
}

function save(event, fields) {
  event.preventDefault();
  const given = new FormData(fields);
  const filters = { without: given.getAll("without"), repeats: given.has("repeats") };
  for (const name of ["year_from", "year_to", "most_minutes"]) {
    filters[name] = given.get(name) ? Number(given.get(name)) : null;
  }
  change("filters", filters, true);
}

export function showFilters(view) {
  draw("filters", [view.offered, view.is_open], () => view.is_open && form(view));
}
