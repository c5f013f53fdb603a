// Numbers and times as text. Days are UTC dates, as on the server.

const LOCALE = "en-GB";
const MISSING = "–";
/** @type {[unit: string, seconds: number][]} */
const TIME_UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

/** @param {number} count */
export const formatCount = (count) => count.toLocaleString(LOCALE);

/** @param {number | null} fraction */
export const formatPercentage = (fraction) =>
  fraction?.toLocaleString(LOCALE, { style: "percent", maximumSignificantDigits: 3 }) ?? MISSING;

/**
 * Format the difference between two rates in percentage points, without the unit.
 * @param {number} difference
 */
export const formatPoints = (difference) =>
  (100 * difference).toLocaleString(LOCALE, { signDisplay: "always", maximumSignificantDigits: 2 });

/** @param {string} day An ISO date. */
export const formatDay = (day) =>
  new Date(day).toLocaleDateString(LOCALE, { day: "numeric", month: "short", timeZone: "UTC" });

/**
 * Format a Unix time in the browser's time zone.
 * @param {number | null} seconds
 */
export const formatTime = (seconds) =>
  seconds === null
    ? MISSING
    : new Date(1000 * seconds).toLocaleString(LOCALE, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} seconds */
export function formatDuration(seconds) {
  const [unit, unitSeconds] = TIME_UNITS.find(([, length]) => seconds >= length) ?? [];
  if (!unitSeconds) return "under a minute";
  const count = Math.floor(seconds / unitSeconds);
  return count.toLocaleString(LOCALE, { style: "unit", unit, unitDisplay: "long" });
}
