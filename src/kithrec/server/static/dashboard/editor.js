// The form in which an editor changes, previews and saves a scenario's rules.

import { fetchTitles, RequestError, requestJson } from "./api.js";
import {
  createAlert,
  createCard,
  createElement,
  createHint,
  createRow,
  setChildren,
} from "./dom.js";
import { clearFieldError, showFieldError } from "./field-errors.js";
import { Panel } from "./panel.js";
import { createPreviewColumn, PreviewFields } from "./preview.js";
import { createRuleList } from "./rules.js";

/** @import { Column, Scenario, ServerInfo } from "./types" */

const CONFLICT_MESSAGE =
  "Someone else has saved this scenario since you opened it, so your changes were not saved. " +
  "Discard them to load the current rules.";

/**
 * Return the scenario's own rules and each variant's, with a title and the path in the scenario.
 * @param {Scenario} scenario
 */
function listRuleSets({ rules, variants }) {
  const variantSets = Object.entries(variants).map(([name, variant]) => ({
    title: `Only variant “${name}”`,
    path: `variants.${name}.rules`,
    rules: variant.rules,
  }));
  const title = variantSets.length > 0 ? "All variants" : "All lists";
  return [{ title, path: "rules", rules }, ...variantSets];
}

export class ScenarioEditor {
  #form = createElement("form", { noValidate: true });
  #ruleLists = createElement("div");
  #status = createElement("div", { role: "status" });
  #saveButton = createElement("button", { type: "button", className: "primary" }, "Save");
  #discardButton = createElement("button", { type: "button" }, "Discard changes");
  #preview = new Panel();
  #previewFields;
  #savedScenario;
  #draft;
  #onSave;
  element;

  /**
   * @param {ServerInfo} server
   * @param {Scenario} scenario
   * @param {{onSave: () => void, onDiscard: () => void}} callbacks
   */
  constructor(server, scenario, { onSave, onDiscard }) {
    this.#savedScenario = scenario;
    this.#draft = structuredClone(scenario);
    this.#onSave = onSave;
    this.#saveButton.onclick = () => this.#saveDraft();
    this.#discardButton.onclick = onDiscard;
    this.#form.onsubmit = (event) => event.preventDefault();
    this.#form.oninput = () => this.#handleEdit();
    // The rule lists dispatch a plain Event. A native one may come late, when a field loses focus.
    this.#form.onchange = (event) => {
      if (!(event.isTrusted && event.target instanceof HTMLInputElement)) this.#handleEdit();
    };
    this.#form.append(
      this.#ruleLists,
      createElement("div", { className: "row actions" }, this.#saveButton, this.#discardButton),
      createHint("Saving applies the rules at once, and restarts the scenario's results."),
      this.#status,
    );
    this.#previewFields = new PreviewFields(server, scenario);
    const previewForm = createElement(
      "form",
      {},
      this.#previewFields.element,
      createRow(createElement("button", {}, "Preview")),
    );
    previewForm.onsubmit = (event) => {
      event.preventDefault();
      this.#showPreview();
    };
    previewForm.oninput = () => this.#preview.clear();
    this.element = createElement(
      "div",
      { className: "view editor" },
      createCard("Rules", this.#form),
      createCard(
        "Preview",
        createHint("A preview is not saved, and does not count in the results."),
        previewForm,
        this.#preview.element,
      ),
    );
  }

  get hasUnsavedChanges() {
    return JSON.stringify(this.#draft) !== JSON.stringify(this.#savedScenario);
  }

  /** Load the item columns and the titles of the pinned items, and create the rules' fields. */
  async loadFields() {
    const ruleSets = listRuleSets(this.#draft);
    const pinnedIds = ruleSets
      .flatMap(({ rules }) => rules)
      .flatMap((rule) => ("pin" in rule ? String(rule.pin) : []));
    /** @type {Column[]} */
    const columns = await requestJson("columns");
    const catalogue = { columns, titles: await fetchTitles(pinnedIds) };
    setChildren(
      this.#ruleLists,
      ...ruleSets.map(({ title, rules, path }) => createRuleList(title, rules, path, catalogue)),
    );
    this.#handleEdit();
  }

  #handleEdit() {
    clearFieldError(this.#form);
    this.#preview.clear();
    this.#saveButton.disabled = this.#discardButton.disabled = !this.hasUnsavedChanges;
    setChildren(this.#status, this.hasUnsavedChanges && createHint("You have unsaved changes."));
  }

  /** Return whether every pin has an item, and show an error at the first that has none. */
  #validatePins() {
    clearFieldError(this.#form);
    for (const { rules, path } of listRuleSets(this.#draft)) {
      const index = rules.findIndex((rule) => "pin" in rule && rule.pin === "");
      if (index < 0) continue;
      showFieldError(this.#form, `${path}.${index}.pin: Choose an item from the search results.`);
      return false;
    }
    return true;
  }

  #showPreview() {
    const fields = this.#previewFields;
    const isValid = this.#validatePins();
    const failureHint = createHint("Correct the marked rule to see the preview.");
    this.#preview.load(async () => {
      if (!isValid) return [failureHint];
      if (fields.error) return [createAlert(fields.error)];
      const draftJson = JSON.stringify(this.#draft);
      try {
        const list = await fields.requestList(this.#draft);
        if (!this.hasUnsavedChanges) return [createPreviewColumn("As saved", list)];
        // The saved scenario can be invalid, such as after a column was removed.
        const savedList = await fields
          .requestList(this.#savedScenario)
          .catch((error) => ({ items: [], notes: [error.message] }));
        const columns = [
          createPreviewColumn("With your changes", list),
          createPreviewColumn("As saved", savedList),
        ];
        return [createElement("div", { className: "comparison" }, ...columns)];
      } catch (error) {
        const isCurrent = draftJson === JSON.stringify(this.#draft);
        if (isCurrent && error instanceof RequestError) {
          if (showFieldError(this.#form, error.message)) return [failureHint];
        }
        throw error;
      }
    });
  }

  async #saveDraft() {
    if (!this.#validatePins()) return;
    // The form is inert during the request, so that no edit is mistaken for a saved one.
    this.#form.inert = true;
    try {
      const path = `scenarios/${encodeURIComponent(this.#draft.name)}`;
      /** @type {Scenario} */
      const scenario = await requestJson(path, this.#draft, "PUT").finally(() => {
        this.#form.inert = false;
      });
      // The fields edit the draft's rule objects, so the draft keeps those.
      const { rules, variants } = this.#draft;
      this.#draft = { ...scenario, rules, variants };
      this.#savedScenario = structuredClone(this.#draft);
      this.#handleEdit();
      setChildren(
        this.#status,
        createElement("p", { className: "outcome verdict well" }, "Saved."),
      );
      this.#onSave();
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      const message = error.status === 409 ? CONFLICT_MESSAGE : error.message;
      const isShown = showFieldError(this.#form, message);
      setChildren(this.#status, isShown ? createHint("Not saved.") : createAlert(message));
    }
  }
}
