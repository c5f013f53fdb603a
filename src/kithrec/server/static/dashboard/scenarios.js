// The scenarios view: the results and the editor of the selected scenario.

import { requestJson } from "./api.js";
import {
  createButton,
  createCard,
  createElement,
  createHint,
  createLabel,
  createRow,
  createSelect,
} from "./dom.js";
import { ScenarioEditor } from "./editor.js";
import { createNoStoreHint } from "./overview.js";
import { Panel } from "./panel.js";
import { loadResults } from "./results.js";

/** @import { Scenario, ServerInfo } from "./types" */

/**
 * @param {ServerInfo} server
 * @returns {HTMLElement}
 */
export function createScenariosView(server) {
  if (!server.writes) return createCard("Scenarios", createNoStoreHint("scenarios"));
  return new Panel(() => loadScenarios(server)).element;
}

/** @param {ServerInfo} server */
async function loadScenarios(server) {
  /** @type {{scenarios: Scenario[]}} */
  const { scenarios } = await requestJson("scenarios");
  if (!scenarios[0]) {
    const hint = createHint(
      "There are no scenarios yet. A scenario is a named list with rules, such as a home page's. ",
      "A developer creates one with PUT /v1/scenarios/NAME, and you can then edit its rules here.",
    );
    return [createCard("Scenarios", hint)];
  }
  let selectedName = scenarios[0].name;
  /** @type {ScenarioEditor | undefined} */
  let editor;
  const resultsPanel = new Panel();
  const editorPanel = new Panel();

  function showResults() {
    const name = selectedName;
    resultsPanel.load(() => loadResults(name));
  }

  function showEditor() {
    const name = selectedName;
    editor = undefined;
    editorPanel.clear();
    editorPanel.load(async () => {
      /** @type {Scenario} */
      const scenario = await requestJson(`scenarios/${encodeURIComponent(name)}`);
      const callbacks = { onSave: showResults, onDiscard: showEditor };
      const loadedEditor = new ScenarioEditor(server, scenario, callbacks);
      await loadedEditor.loadFields();
      if (name === selectedName) editor = loadedEditor;
      return [loadedEditor.element];
    });
  }

  const select = createSelect(
    scenarios.map(({ name }) => [name, name]),
    selectedName,
    (name) => {
      if (editor?.hasUnsavedChanges && !confirm("Discard your unsaved changes?")) {
        select.value = selectedName;
        return;
      }
      selectedName = name;
      resultsPanel.clear();
      showResults();
      showEditor();
    },
  );
  window.onbeforeunload = (event) => {
    if (editor?.hasUnsavedChanges) event.preventDefault();
  };
  showResults();
  showEditor();
  return [
    createElement(
      "div",
      { className: "view" },
      createRow(createLabel("Scenario", select), createButton("Refresh results", showResults)),
      createCard("Results", resultsPanel.element),
      editorPanel.element,
    ),
  ];
}
