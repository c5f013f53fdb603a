// The overview: the model's status, events per day and catalogue coverage.

import { requestJson } from "./api.js";
import { createDailyChart } from "./charts.js";
import { createCard, createElement, createHint, createTable } from "./dom.js";
import { formatCount, formatDuration, formatPercentage } from "./format.js";
import { Panel } from "./panel.js";

const DAY_COUNT = 30;

/** @param {string} subject What needs a store. */
export const createNoStoreHint = (subject) =>
  createHint(`This server has no store, so it has no ${subject}. Start it with --store.`);

/**
 * @param {import("./types").ServerInfo} server
 * @returns {HTMLElement}
 */
export function createOverview({ writes: hasStore }) {
  return createElement(
    "div",
    { className: "view overview" },
    createCard(
      "Events per day",
      hasStore ? new Panel(loadEventCounts).element : createNoStoreHint("new events"),
    ),
    createCard("Model", new Panel(loadModelStatus).element),
    createCard(
      "Catalogue coverage",
      hasStore ? new Panel(loadCoverage).element : createNoStoreHint("recorded lists"),
    ),
  );
}

/**
 * @param {string} figure
 * @param {string} caption
 */
const createHeadline = (figure, caption) =>
  createElement("p", { className: "headline" }, createElement("b", {}, figure), ` ${caption}`);

async function loadEventCounts() {
  /** @type {import("./types").EventCounts} */
  const { days } = await requestJson(`dashboard/events?days=${DAY_COUNT}`);
  const values = days.map(({ events }) => events);
  const total = values.reduce((sum, count) => sum + count, 0);
  if (total === 0) {
    return [createHint(`No events in the last ${DAY_COUNT} days. Apps send them to /v1/events.`)];
  }
  const dates = days.map(({ day }) => day);
  return [
    createHeadline(formatCount(total), `received in the last ${DAY_COUNT} days`),
    createDailyChart("bar", "Daily events", dates, [{ label: "Events", values }], formatCount),
  ];
}

async function loadModelStatus() {
  /** @type {import("./types").ModelStatus} */
  const status = await requestJson("dashboard/model");
  const { validation } = status;
  const definitions = Object.entries({
    Type: status.model,
    Version: status.model_version,
    Age: formatDuration(status.age_seconds),
    "Newer rows": formatCount(status.pending_rows),
    Validation: validation
      ? `${validation.metric}: ${validation.value.toFixed(3)}, ` +
        `against ${validation.baseline.toFixed(3)} for a ranking by popularity`
      : "Not measured for this model",
  }).flatMap(([term, text]) => [createElement("dt", {}, term), createElement("dd", {}, text)]);
  return [
    createElement("dl", {}, ...definitions),
    validation && createHint(validation.description),
  ];
}

async function loadCoverage() {
  /** @type {import("./types").CatalogueCoverage} */
  const total = await requestJson(`dashboard/coverage?days=${DAY_COUNT}`);
  if (total.listed_items === 0) {
    return [
      createHint(
        `No recorded lists in the last ${DAY_COUNT} days. `,
        "A list is recorded if its request names a scenario.",
      ),
    ];
  }
  const rows = Object.entries(total.scenarios).map(([name, { listed_items, coverage }]) => [
    name,
    formatCount(listed_items),
    formatPercentage(coverage),
  ]);
  const counts = `${formatCount(total.listed_items)} of ${formatCount(total.catalogue_items)}`;
  return [
    createHeadline(formatPercentage(total.coverage), `listed in the last ${DAY_COUNT} days`),
    createElement("meter", { value: total.coverage, ariaLabel: `${counts} items` }),
    createHint(`${counts} items were in at least one recorded list.`),
    createTable("Coverage by scenario", ["Scenario", "Items", "Coverage"], rows),
  ];
}
