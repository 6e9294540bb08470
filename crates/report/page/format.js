// Figures as text, as informer's tables spell them.

/** @import { Bound, Unit } from "./data.js" */

const UNITS = { nanoseconds: ["ns", "µs", "ms", "s"], bytes: ["B", "kB", "MB", "GB"] };
const MARKS = { exact: "", at_least: "≥", at_most: "≤", either: "≈" };
const THOUSANDS = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** @type {(value: number) => number} */
const powerOf = (value) => [1, 2, 3].filter((power) => value >= 0.9995 * 1000 ** power).length;

/** @type {(value: number, unit: Unit) => string} */
export function show(value, unit) {
  if (unit === "count") return THOUSANDS.format(value);
  if (value < 0) return `-${show(-value, unit)}`;
  const power = powerOf(value);
  const figure = value / 1000 ** power;
  const decimals = power === 0 ? 0 : Number(figure < 9.995) + Number(figure < 99.95);
  return `${figure.toFixed(decimals)} ${UNITS[unit][power]}`;
}

/** What stands before a figure that may be off. @type {(bound?: Bound) => string} */
export const mark = (bound = "exact") => MARKS[bound];

/** @type {(nanoseconds: number) => string} */
export const duration = (nanoseconds) => show(nanoseconds, "nanoseconds");

/** A moment, with the digits that tell it from one a `step` later. @type {(time: number, step: number) => string} */
export function moment(time, step) {
  const power = powerOf(time);
  const decimals = Math.max(0, Math.ceil(3 * power - Math.log10(Math.max(step, 1)) - 1e-9));
  return time === 0 ? "0" : `${(time / 1000 ** power).toFixed(decimals)} ${UNITS.nanoseconds[power]}`;
}

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${show(number, "count")} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
