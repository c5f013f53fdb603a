// The fields for a list of rules. They edit the rule objects in place.

import { createConditionFields } from "./conditions.js";
import {
  createButton,
  createElement,
  createHint,
  createLabel,
  createRow,
  setChildren,
} from "./dom.js";
import { setFieldPath } from "./field-errors.js";
import { createItemSearch } from "./item-search.js";

/** @import { BoostRule, Column, FatigueRule, PinRule, Rule } from "./types" */
/** @typedef {{columns: Column[], titles: Map<string, string | null | undefined>}} Catalogue */

/**
 * @param {string} title
 * @param {Rule[]} rules
 * @param {string} path The path of `rules` in the scenario, as in the server's errors.
 * @param {Catalogue} catalogue
 */
export function createRuleList(title, rules, path, catalogue) {
  const ruleContainer = createElement("div");
  const [firstColumn] = catalogue.columns;

  function showRules() {
    const fieldsets = rules.map((rule, index) =>
      createRuleFieldset(rule, `${path}.${index}`, catalogue, () => {
        rules.splice(index, 1);
        showRules();
        addButtons.find((button) => !button.disabled)?.focus();
      }),
    );
    setChildren(ruleContainer, ...fieldsets, rules.length === 0 && createHint("No rules."));
    ruleContainer.dispatchEvent(new Event("change", { bubbles: true }));
  }

  /** @param {Rule} rule */
  function addRule(rule) {
    rules.push(rule);
    showRules();
    const fieldset = [...ruleContainer.querySelectorAll("fieldset")].at(-1);
    /** @type {HTMLElement | undefined} */ (fieldset?.querySelector("input, select"))?.focus();
  }

  const boostButton = createButton("Add a boost", () =>
    addRule({ boost: { [firstColumn?.column ?? ""]: "" }, factor: 2 }),
  );
  boostButton.disabled = !firstColumn;
  const addButtons = [
    boostButton,
    createButton("Add a pin", () => addRule({ pin: "", rank: 1 })),
    createButton("Add fatigue", () => addRule({ fatigue: { impressions: 3, days: 7 } })),
  ];
  showRules();
  const section = createElement(
    "section",
    { className: "rule-list", ariaLabel: title },
    createElement("h3", {}, title),
    ruleContainer,
    createRow(...addButtons),
    !firstColumn && createHint("A boost needs a column, such as a genre, and the items have none."),
  );
  return setFieldPath(section, path);
}

/**
 * @param {Rule} rule
 * @param {string} path
 * @param {Catalogue} catalogue
 * @param {() => void} onRemove
 */
function createRuleFieldset(rule, path, catalogue, onRemove) {
  const { legend, hint, fields } =
    "boost" in rule
      ? createBoostFields(rule, path, catalogue)
      : "pin" in rule
        ? createPinFields(rule, path, catalogue)
        : createFatigueFields(rule, path);
  const fieldset = createElement(
    "fieldset",
    {},
    createElement("legend", {}, legend),
    Object.assign(createButton("Remove", onRemove), { className: "remove" }),
    createHint(hint),
    ...fields,
  );
  return setFieldPath(fieldset, path);
}

/**
 * Create a field that edits `target[key]`. An empty field is sent as null, which the server refuses.
 * @template {string} Key
 * @param {string} label
 * @param {Record<NoInfer<Key>, number>} target
 * @param {Key} key
 * @param {string} targetPath
 */
function createNumberField(label, target, key, targetPath) {
  const input = createElement("input", { type: "number", step: "any", value: `${target[key]}` });
  input.oninput = () => {
    target[key] = input.valueAsNumber;
  };
  return setFieldPath(createElement("div", {}, createLabel(label, input)), `${targetPath}.${key}`);
}

/**
 * @param {BoostRule} rule
 * @param {string} path
 * @param {Catalogue} catalogue
 */
function createBoostFields(rule, path, { columns }) {
  return {
    legend: "Boost",
    hint: "A factor above 1 moves the matching items up, and a factor below 1 moves them down.",
    fields: [
      setFieldPath(createConditionFields(rule, columns), `${path}.boost`),
      createRow(createNumberField("Factor", rule, "factor", path)),
    ],
  };
}

/**
 * @param {PinRule} rule
 * @param {string} path
 * @param {Catalogue} catalogue
 */
function createPinFields(rule, path, { titles }) {
  const itemId = String(rule.pin);
  const search = createItemSearch(titles.get(itemId) ?? itemId, (match) => {
    rule.pin = match?.item ?? "";
    if (match) titles.set(match.item, match.title);
  });
  return {
    legend: "Pin",
    hint: "Puts an item at a rank, unless it is excluded for the user or by a filter.",
    fields: [
      createRow(setFieldPath(search, `${path}.pin`), createNumberField("Rank", rule, "rank", path)),
    ],
  };
}

/**
 * @param {FatigueRule} rule
 * @param {string} path
 */
function createFatigueFields({ fatigue }, path) {
  return {
    legend: "Fatigue",
    hint: "Leaves out an item that was shown to the user this many times within this many days.",
    fields: [
      createRow(
        createNumberField("Times shown", fatigue, "impressions", `${path}.fatigue`),
        createNumberField("Days", fatigue, "days", `${path}.fatigue`),
      ),
    ],
  };
}
