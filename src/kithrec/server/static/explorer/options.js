// The list's length, whether it may hold repeats, and filters on the items' columns.

import { byId, optionsOf, showChips } from "./dom.js";
import { NOVELTIES, RELATIONS } from "./words.js";

const LENGTHS = [3, 5, 10, 20, 50];

const chosenColumn = (page) => page.columns[byId("filter-column").selectedIndex];

function showFilterInputs({ kind, values }) {
  const relations = kind === "text" ? ["=", "!="] : [">=", "<=", "=", "!="];
  byId("filter-relation").replaceChildren(...optionsOf(relations.map((relation) => [relation, RELATIONS[relation]])));
  // It starts blank, or it would read as a filter that is already in force.
  byId("filter-choice").replaceChildren(...optionsOf([["", "Choose…"], ...(values ?? []).map((value) => [value, value])]));
  Object.assign(byId("filter-choice"), { hidden: !values, required: Boolean(values) });
  Object.assign(byId("filter-value"), { type: kind, value: "", hidden: Boolean(values), required: !values });
}

function addFilter(page) {
  const { column, values } = chosenColumn(page);
  const [relation, value] = [byId("filter-relation").value, byId(values ? "filter-choice" : "filter-value").value.trim()];
  if (!value) return;
  // A new bound replaces the old one, and "is not Horror" replaces "is Horror".
  const isBound = (one) => one === ">=" || one === "<=";
  const isReplaced = ([oldColumn, oldRelation, oldValue]) => oldColumn === column
    && (isBound(relation) ? oldRelation === relation : !isBound(oldRelation) && oldValue === value);
  byId("filter-value").value = byId("filter-choice").value = "";
  page.change({ filters: [...page.choices.filters.filter((old) => !isReplaced(old)), [column, relation, value]] });
}

export function setUpOptions(page) {
  byId("novelty").append(...optionsOf(Object.entries(NOVELTIES).map(([value, { label }]) => [value, label])));
  byId("novelty").onchange = ({ target }) => page.change({ novelty: target.value });
  byId("length").onchange = ({ target }) => page.change({ length: Number(target.value) });
  byId("filter-column").onchange = () => showFilterInputs(chosenColumn(page));
  byId("filter").onsubmit = (event) => { event.preventDefault(); addFilter(page); };
  // On a phone they start folded away, so that the list is on the first screen.
  byId("options").open = matchMedia("(min-width: 60rem)").matches;
}

export function showColumns({ columns }) {
  byId("filter").hidden = columns.length === 0;
  byId("filter-column").replaceChildren(...optionsOf(columns.map(({ column }) => [column, column])));
  if (columns.length) showFilterInputs(columns[0]);
}

export function showOptions(page) {
  const { length, novelty, filters } = page.choices;
  const lengths = [...new Set([...LENGTHS, length])].sort((one, other) => one - other);
  byId("length").replaceChildren(...optionsOf(lengths.map((one) => [one, one])));
  [byId("length").value, byId("novelty").value] = [length, novelty];
  const groups = Map.groupBy(filters, (filter) => (filter[1] === "=" ? filter[0] : filter));
  const chips = [...groups.values()].flatMap((group, groupIndex) => group.map((filter, index) => ({
    filter,
    label: `${filter[0]} ${RELATIONS[filter[1]]} ${filter[2]}`,
    joiner: index ? "or" : groupIndex ? "and" : "",
  })));
  showChips(byId("filters"), chips, (index) => page.change({ filters: filters.filter((one) => one !== chips[index].filter) }));
}

// The filters as the API takes them.
export function whereOf(filters) {
  const where = Object.create(null);
  for (const [column, relation, value] of filters) ((where[column] ??= {})[relation] ??= []).push(value);
  return where;
}
