// Numbers and times as people read them. A value that is not known is a dash, never a zero.

/** @typedef {number | bigint | null | undefined} Amount */

export const UNKNOWN = "–";

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const THREE_DIGITS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

/** @param {(value: number) => string} format @returns {(value: Amount) => string} */
const known = (format) => (value) => (value === null || value === undefined ? UNKNOWN : format(Number(value)));

/** Every digit, of a bigint too. @param {Amount} value */
export const count = (value) => (value === null || value === undefined ? UNKNOWN : WHOLE.format(value));

export const short = known((value) => SHORT.format(Math.round(value * 100) / 100));
export const perSecond = known((value) => `${short(value)}/s`);
export const percent = known((share) => `${Math.round(share * 100)}%`);
export const times = known((ratio) => `${ratio.toFixed(2)}×`);

export const bytes = known((value) => {
  const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  return `${THREE_DIGITS.format(unit ? value : Math.round(value) || 0)} ${units[unit]}`;
});

export const byteRate = known((value) => `${bytes(value)}/s`);

export const seconds = known((value) => {
  if (value === 0) return "0 s";
  if (value < 0.0009995) return `${THREE_DIGITS.format(value * 1e6)} µs`;
  if (value < 0.9995) return `${THREE_DIGITS.format(value * 1e3)} ms`;
  if (value < 59.5) return `${value < 10 ? Number(value.toFixed(1)) : Math.round(value)} s`;
  const whole = Math.round(value);
  /** @type {[number, string, number, string]} */
  const [large, name, small, smallName] =
    whole < 3600 ? [60, "min", 1, "s"] : whole < 86_400 ? [3600, "h", 60, "min"] : [86_400, "d", 3600, "h"];
  const rest = Math.floor((whole % large) / small);
  return `${count(Math.floor(whole / large))} ${name}${rest ? ` ${rest} ${smallName}` : ""}`;
});

export const millis = known((value) => seconds(value / 1e3));
export const micros = known((value) => seconds(value / 1e6));

/** @param {Amount} atMs @param {number} nowMs */
export function ago(atMs, nowMs) {
  if (atMs === null || atMs === undefined) return UNKNOWN;
  const age = Math.round((nowMs - Number(atMs)) / 1000);
  return age < 1 ? "just now" : `${seconds(age < 60 ? age : age - (age % 60))} ago`;
}

/** @param {number} value @param {number} [width] */
const pad = (value, width = 2) => String(value).padStart(width, "0");

/** A record may carry a timestamp that no calendar has. @param {(date: Date) => string} format */
const dated = (format) => known((ms) => (Number.isNaN(new Date(ms).getTime()) ? String(ms) : format(new Date(ms))));

/** These are in the browser's time zone. */
export const day = dated((it) => `${pad(it.getFullYear(), 4)}-${pad(it.getMonth() + 1)}-${pad(it.getDate())}`);
export const clock = dated((it) => `${pad(it.getHours())}:${pad(it.getMinutes())}:${pad(it.getSeconds())}`);
export const instant = dated((it) => `${day(+it)} ${clock(+it)}.${pad(it.getMilliseconds(), 3)}`);
export const utc = dated((it) => it.toISOString());

/** @param {number | bigint} amount @param {string} one @param {string} [many] */
export const plural = (amount, one, many = `${one}s`) => `${count(amount)} ${Number(amount) === 1 ? one : many}`;

/** The API's messages start small and have no full stop. @param {string} message */
export function sentence(message) {
  const startsWithWord = /^[a-z]+[ ,]/.test(message);
  return `${startsWithWord ? capital(message) : message}${/[.?!]$/.test(message) ? "" : "."}`;
}

/** @param {string} word */
export const capital = (word) => word.charAt(0).toUpperCase() + word.slice(1);

/** `0–3, 7`. @param {number[]} indexes */
export function ranges(indexes) {
  /** @type {[number, number][]} */
  const runs = [];
  for (const index of indexes.toSorted((a, b) => a - b)) {
    const last = runs.at(-1);
    if (last && last[1] + 1 === index) last[1] = index;
    else runs.push([index, index]);
  }
  return runs.map(([from, to]) => (from === to ? from : `${from}–${to}`)).join(", ");
}

/** Exact for offsets of any size. @param {Amount} a @param {Amount} b */
export function minus(a, b) {
  if (a === null || a === undefined || b === null || b === undefined) return null;
  return typeof a === "number" && typeof b === "number" ? a - b : BigInt(a) - BigInt(b);
}

/** @template T @param {T[]} items @param {(item: T) => Amount} of */
export const sum = (items, of) => items.reduce((total, item) => total + Number(of(item) ?? 0), 0);

/** @template T @param {T[]} items @param {(item: T) => Amount} of */
export const most = (items, of) => items.reduce((top, item) => Math.max(top, Number(of(item) ?? 0)), 0);
