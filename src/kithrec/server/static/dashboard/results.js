// A scenario's results: the verdict, each variant's counts, and the rates over time.

import { requestJson } from "./api.js";
import { createDailyChart } from "./charts.js";
import { createElement, createHint, createTable } from "./dom.js";
import { formatCount, formatPercentage, formatPoints, formatTime } from "./format.js";

/** @import { ScenarioStats } from "./types" */

const MILLISECONDS_PER_DAY = 86_400_000;
/** The CSS class of each kind of verdict that is highlighted. */
const VERDICT_CLASSES = new Map([
  ["winner", "well"],
  ["share_mismatch", "left-out"],
]);

/** @param {string} name The scenario's name. */
export async function loadResults(name) {
  /** @type {ScenarioStats} */
  const stats = await requestJson(`scenarios/${encodeURIComponent(name)}/stats`);
  const since = `since the scenario was last saved, on ${formatTime(stats.since)}`;
  const variants = Object.values(stats.variants);
  // The daily rates include the days before the last save, whereas the totals do not.
  const chart = variants.some(({ days }) => days.length > 0) && createRateChart(stats);
  if (variants.every(({ requests }) => requests === 0)) {
    return [createHint(`No requests ${since}.`), chart];
  }
  const className = `outcome verdict ${VERDICT_CLASSES.get(stats.verdict.kind) ?? ""}`;
  return [
    createElement("p", { className }, stats.verdict.text),
    chart,
    createVariantTable(stats),
    createHint(
      `The rate is conversions per impression. The table and the verdict count requests ${since}.`,
    ),
    ...describeDifferences(stats).map((text) => createHint(text)),
  ];
}

/** @param {ScenarioStats} stats */
function createRateChart({ variants }) {
  const dailyRates = Object.values(variants).flatMap(({ days }) => days);
  const times = dailyRates.map(({ day }) => Date.parse(day));
  // The server omits the days without requests, and the time axis needs them.
  /** @type {string[]} */
  const dates = [];
  for (let time = Math.min(...times); time <= Math.max(...times); time += MILLISECONDS_PER_DAY) {
    dates.push(new Date(time).toISOString().slice(0, 10));
  }
  const series = Object.entries(variants).map(([label, { days }]) => ({
    label,
    values: dates.map((date) => days.find(({ day }) => day === date)?.rate ?? null),
  }));
  return createDailyChart("line", "Daily rate", dates, series, formatPercentage);
}

/** @param {ScenarioStats} stats */
function createVariantTable({ variants }) {
  const hasGroups = Object.values(variants).some((row) => row.member_conversion_share !== null);
  const headings = ["Variant", "Rate", "Users", "Requests", "Impressions", "Conversions"];
  const rows = Object.entries(variants).map(([name, row]) => [
    name,
    formatPercentage(row.rate),
    ...[row.users, row.requests, row.impressions, row.conversions].map(formatCount),
    ...(hasGroups ? [formatPercentage(row.member_conversion_share)] : []),
  ]);
  if (hasGroups) headings.push("Members who took an item");
  return createTable("Variants", headings, rows);
}

/** @param {ScenarioStats} stats */
function describeDifferences({ differences, confidence }) {
  return differences.flatMap(({ variant, baseline, difference, lower, upper }) =>
    lower === null || upper === null
      ? []
      : `“${variant}” minus “${baseline}”: ${formatPoints(difference)} percentage points ` +
        `(${formatPercentage(confidence)} interval: ${formatPoints(lower)} to ${formatPoints(upper)}).`,
  );
}
