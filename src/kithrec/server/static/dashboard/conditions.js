// The fields for the filter of a boost rule.

import {
  createButton,
  createElement,
  createHint,
  createLabel,
  createRow,
  createSelect,
  setChildren,
} from "./dom.js";

/** @import { BoostRule, Column, Where } from "./types" */
/** @typedef {{column: string, operator: string, operand: unknown}} Condition */

/** @type {[operator: string, text: string][]} */
const OPERATORS = [
  ["=", "is"],
  ["!=", "is not"],
  [">=", "is at least"],
  ["<=", "is at most"],
  [">", "is above"],
  ["<", "is below"],
];
const TEXT_OPERATORS = ["=", "!="];

/**
 * Return one condition for each operand in `where`.
 * @param {Where} where
 * @returns {Condition[]}
 */
function parseConditions(where) {
  return Object.entries(where).flatMap(([column, value]) => {
    const operandsByOperator = value?.constructor === Object ? value : { "=": value };
    return Object.entries(operandsByOperator).flatMap(([operator, operands]) =>
      [operands].flat().map((operand) => ({ column, operator, operand })),
    );
  });
}

/** @param {Condition[]} conditions */
function buildWhere(conditions) {
  /** @type {Record<string, Record<string, unknown[]>>} */
  const where = Object.create(null);
  for (const { column, operator, operand } of conditions) {
    where[column] ??= {};
    where[column][operator] = [...(where[column][operator] ?? []), operand];
  }
  return where;
}

/**
 * Create the fields that edit `rule.boost` in place. Nested filters are shown and preserved.
 * @param {BoostRule} rule
 * @param {Column[]} columns
 */
export function createConditionFields(rule, columns) {
  const { any, all, ...columnFilters } = rule.boost;
  const nestedFilters = any || all ? { any, all } : null;
  const conditions = parseConditions(columnFilters);
  const container = createElement("div", { className: "conditions" });

  function updateRule() {
    rule.boost = { ...buildWhere(conditions), ...nestedFilters };
  }

  /** @param {number} focusIndex The index of the condition that receives the focus. */
  function updateFields(focusIndex) {
    updateRule();
    showFields();
    const row = container.querySelectorAll(".row")[focusIndex];
    row?.querySelector("select")?.focus();
    container.dispatchEvent(new Event("change", { bubbles: true }));
  }

  /**
   * @param {Condition} condition
   * @param {number} index
   */
  function createConditionRow(condition, index) {
    const column = columns.find(({ column }) => column === condition.column);
    const columnNames = new Set([...columns.map(({ column }) => column), condition.column]);
    const columnSelect = createSelect(toOptions(columnNames), condition.column, (name) => {
      conditions[index] = { column: name, operator: "=", operand: "" };
      updateFields(index);
    });
    const operators = OPERATORS.filter(
      ([operator]) =>
        column?.kind !== "text" || [...TEXT_OPERATORS, condition.operator].includes(operator),
    );
    const operatorSelect = createSelect(operators, condition.operator, (operator) => {
      condition.operator = operator;
      updateRule();
    });
    const operandControl = createOperandControl(column, String(condition.operand), (operand) => {
      condition.operand = operand;
      updateRule();
    });
    const removeButton = createButton("Remove condition", () => {
      conditions.splice(index, 1);
      updateFields(0);
    });
    return createRow(
      createLabel("Column", columnSelect),
      createLabel("Comparison", operatorSelect),
      createLabel("Value", operandControl),
      (conditions.length > 1 || nestedFilters) && removeButton,
    );
  }

  function showFields() {
    const [firstColumn] = columns;
    const addButton = createButton("Add a condition", () => {
      conditions.push({ column: firstColumn?.column ?? "", operator: "=", operand: "" });
      updateFields(conditions.length - 1);
    });
    setChildren(
      container,
      ...conditions.map(createConditionRow),
      conditions.length > 1 &&
        createHint("An item must meet every condition, or one of several “is” on the same column."),
      nestedFilters &&
        createHint(
          "An item must match this nested filter, which only the API can change: ",
          createElement("code", {}, JSON.stringify(nestedFilters)),
        ),
      firstColumn && addButton,
    );
  }

  showFields();
  return container;
}

/**
 * @param {Iterable<string>} values
 * @returns {[string, string][]}
 */
const toOptions = (values) => [...values].map((value) => [value, value || "Choose…"]);

/**
 * Create a select if the column's values are known, and an input otherwise.
 * @param {Column | undefined} column
 * @param {string} operand
 * @param {(operand: string) => void} onChange
 */
function createOperandControl(column, operand, onChange) {
  if (column?.values) {
    return createSelect(toOptions(new Set(["", ...column.values, operand])), operand, onChange);
  }
  // A date input would hide a stored operand in another format, such as a year.
  const placeholder = column?.kind === "date" ? "YYYY-MM-DD" : "";
  const input = createElement("input", { value: operand, placeholder });
  input.oninput = () => onChange(input.value.trim());
  return input;
}
