// Shows a validation error beside the field that it names, as in "rules.1.factor: message".

import { createAlert } from "./dom.js";

const ERROR_ID = "field-error";

/**
 * Mark `element` as the field, or group of fields, for `path`.
 * @template {HTMLElement} FieldElement
 * @param {FieldElement} element
 * @param {string} path
 */
export function setFieldPath(element, path) {
  element.dataset.path = path;
  return element;
}

/**
 * Show `message` in the innermost field whose path is a prefix of the message's path.
 * @param {HTMLElement} form
 * @param {string} message
 * @returns {boolean} Whether there is such a field.
 */
export function showFieldError(form, message) {
  // A preview's errors have the prefix "scenario.".
  const [, errorPath, text = ""] = /^(?:scenario\.)?(.+?): (.*)$/s.exec(message) ?? [];
  const field = [...form.querySelectorAll("[data-path]")].findLast((element) =>
    `${errorPath}.`.startsWith(`${element.getAttribute("data-path")}.`),
  );
  if (!field) return false;
  const alert = Object.assign(createAlert(text.replace(/^./, (c) => c.toUpperCase())), {
    id: ERROR_ID,
  });
  field.append(alert);
  /** @type {HTMLElement | null} */
  const control = field.querySelector("input, select");
  control?.setAttribute("aria-describedby", ERROR_ID);
  control?.focus();
  field.classList.add("invalid");
  alert.scrollIntoView({ block: "center" });
  return true;
}

/** @param {HTMLElement} form */
export function clearFieldError(form) {
  form.querySelector(`#${ERROR_ID}`)?.remove();
  form.querySelector(".invalid")?.classList.remove("invalid");
  form.querySelector("[aria-describedby]")?.removeAttribute("aria-describedby");
}
