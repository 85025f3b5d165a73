// Writes numbers and times as the profiler's text output does, and reads moments back. All moments are in UTC.

/** @import { Span } from "./data.js" */

export const DAY_MS = 86_400_000;

/**
 * A length of time with three significant digits, in hours from 10,000 seconds.
 * @param {number} us
 */
export function duration(us) {
  if (us >= 1e10) return `${significant(us / 3.6e9)} h`;
  const [size, unit] = us < 999.5 ? [1, "us"] : us < 999_500 ? [1e3, "ms"] : [1e6, "s"];
  return `${significant(us / size)} ${unit}`;
}

/**
 * A length of wall-clock time in its two largest units, as in "4m 12s".
 * @param {number} ms
 */
export function age(ms) {
  const seconds = Math.round(ms / 1000);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (seconds < 60) return duration(ms * 1000);
  if (minutes < 60) return `${minutes}m ${seconds % 60}s`;
  return hours < 24 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/**
 * A number with about three digits, or all those before the point.
 * @param {number} number
 */
export function significant(number) {
  if (number > 0 && number < 0.005) return "<0.01";
  return number < 99.95 ? number.toFixed(number < 9.995 ? 2 : 1) : Math.round(number).toLocaleString("en-US");
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * A moment as in "2026-01-31T03:00:05Z", with milliseconds only if it has any.
 * @param {number} ms
 */
export function timestamp(ms) {
  return new Date(ms).toISOString().replace(".000", "");
}

/**
 * A moment as in "03:00:05", after its date if the page's time axis has more than one.
 * @param {number} ms
 * @param {Span} whole
 */
export function clock(ms, whole) {
  const isOneDay = Math.floor(whole.start_ms / DAY_MS) === Math.floor(whole.end_ms / DAY_MS);
  const isBrief = whole.end_ms - whole.start_ms < 20_000;
  return new Date(isBrief ? ms : Math.round(ms / 1000) * 1000)
    .toISOString()
    .slice(isOneDay ? 11 : 0, isBrief ? 23 : 19)
    .replace("T", " ");
}

/**
 * A span as in "03:00:05 to 03:00:25 (20.0 s)".
 * @param {Span} span
 * @param {Span} whole
 */
export function spanText({ start_ms, end_ms }, whole) {
  return `${clock(start_ms, whole)} to ${clock(end_ms, whole)} (${age(end_ms - start_ms)})`;
}

/**
 * Reads what `timestamp` or `clock` wrote. Seconds can be left out. The result is NaN for any other text.
 * @param {string} text
 * @param {number} nearMs A moment on the date that applies if the text has none.
 */
export function parseMoment(text, nearMs) {
  const parts = /^(?:(\d{4}-\d\d-\d\d)[T ])?(\d\d?)(:\d\d(?::\d\d(?:\.\d{1,3})?)?)Z?$/.exec(text.trim());
  if (!parts) return Number.NaN;
  return Date.parse(`${parts[1] ?? timestamp(nearMs).slice(0, 10)}T${parts[2].padStart(2, "0")}${parts[3]}Z`);
}

/** @param {string} text */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
