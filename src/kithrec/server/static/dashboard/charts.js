// Charts of daily values, drawn by Chart.js. Each has a table of its values as a text alternative.

import { createElement, createTable } from "./dom.js";
import { formatDay } from "./format.js";

/** @typedef {{label: string, values: (number | null)[]}} Series */

/** From the Okabe-Ito palette, which is legible in both colour schemes and to colour-blind users. */
const SERIES_COLOURS = ["#2a93c9", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#8a8a8a"];
const POINT_STYLES = ["circle", "rect", "triangle", "rectRot", "star"];

/** @param {string} name A CSS custom property. */
const readColour = (name) => getComputedStyle(document.body).getPropertyValue(name);

// A callback is evaluated on each update, so that the charts follow the colour scheme.
const getTextColour = () => readColour("--soft");
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const chart of Object.values(Chart.instances)) {
    Object.assign(chart.options.plugins?.legend?.labels ?? {}, { color: getTextColour() });
    chart.update();
  }
});
Chart.defaults.font.family = "system-ui, sans-serif";

/** Releases its chart when it is removed from the document. */
class ChartContainer extends HTMLElement {
  disconnectedCallback() {
    for (const canvas of this.querySelectorAll("canvas")) Chart.getChart(canvas)?.destroy();
  }
}
customElements.define("chart-container", ChartContainer);

/**
 * @param {"bar" | "line"} type
 * @param {string} label The accessible name.
 * @param {string[]} days ISO dates.
 * @param {Series[]} series Each has one value for each of `days`.
 * @param {(value: number) => string} formatValue
 */
export function createDailyChart(type, label, days, series, formatValue) {
  const canvas = createElement("canvas", { role: "img", ariaLabel: label });
  const container = new ChartContainer();
  container.append(canvas);
  const datasets = series.map(({ label, values }, index) => ({
    label,
    data: values,
    backgroundColor: SERIES_COLOURS[index % SERIES_COLOURS.length],
    borderColor: SERIES_COLOURS[index % SERIES_COLOURS.length],
    pointStyle: POINT_STYLES[index % POINT_STYLES.length],
    borderWidth: type === "line" ? 2 : 0,
  }));
  new Chart(canvas, {
    type,
    data: { labels: days.map(formatDay), datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      scales: {
        x: {
          grid: { display: false },
          ticks: { color: getTextColour, maxRotation: 0, autoSkipPadding: 24 },
        },
        y: {
          beginAtZero: true,
          grid: { color: "#8884" },
          ticks: {
            color: getTextColour,
            maxTicksLimit: 6,
            precision: type === "bar" ? 0 : undefined,
            callback: (value) => formatValue(Number(value)),
          },
        },
      },
      plugins: {
        legend: {
          display: series.length > 1,
          labels: { color: getTextColour(), usePointStyle: true, boxHeight: 8 },
        },
        tooltip: {
          callbacks: { label: ({ dataset, raw }) => `${dataset.label}: ${formatCell(raw)}` },
        },
      },
    },
  });

  /** @param {unknown} value */
  function formatCell(value) {
    return typeof value === "number" ? formatValue(value) : "–";
  }

  const rows = days.map((day, index) => [
    formatDay(day),
    ...series.map(({ values }) => formatCell(values[index])),
  ]);
  const table = createTable(label, ["Day (UTC)", ...series.map(({ label }) => label)], rows);
  const summary = createElement("summary", {}, "Show as a table");
  return createElement("div", {}, container, createElement("details", {}, summary, table));
}
