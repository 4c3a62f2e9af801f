// Inputs: those that filter a page, which live in its address, and those of forms, which the browser keeps.

import { h } from "../core/dom.js";
import { Failure } from "../core/http.js";
import { param, setParams } from "../core/route.js";
import { icon } from "./icon.js";

/** @import { Child, Props } from "../core/dom.js" */
/** @typedef {Event & { target: HTMLInputElement }} Edit */

/** @param {string} label */
export function filterBox(label) {
  const oninput = (/** @type {Edit} */ event) => setParams({ q: event.target.value, page: null });
  const props = { type: "search", placeholder: label, "aria-label": label, value: param("q"), oninput };
  return h("span.filter", null, icon("search"), input(props));
}

/** The rows in whose text every word of the filter occurs. @template T @param {T[]} rows @param {(row: T) => string} of */
export function filtered(rows, of) {
  const words = param("q").toLowerCase().split(" ").filter(Boolean);
  return words.length ? rows.filter((row) => words.every((word) => of(row).toLowerCase().includes(word))) : rows;
}

/** One of a few, side by side. @param {string} label @param {string} name @param {[string, Child][]} options */
export function choice(label, name, options) {
  return h("span.choice", { role: "group", "aria-label": label }, options.map(([value, text]) => {
    const onclick = () => setParams({ [name]: value, page: null });
    return h("button", { type: "button", "aria-pressed": param(name) === value, onclick }, text);
  }));
}

/** One of many. @param {string} label @param {string} name @param {[string, string][]} options */
export function menu(label, name, options) {
  const onchange = (/** @type {Edit} */ event) => setParams({ [name]: event.target.value, page: null });
  return select({ "aria-label": label, value: param(name), onchange }, options);
}

/** @param {Props} props @param {[string, string][]} options */
export function select(props, options) {
  return h("select", props, options.map(([value, text]) => h("option", { value, key: value }, text)));
}

/** @param {Props} props */
export const input = (props) => h("input", { autocomplete: "off", spellcheck: "false", ...props });

/** @param {Props} [props] */
export const digits = (props) => input({ inputmode: "numeric", ...props });

/** @param {string} label @param {Child} control @param {Child} [hint] */
export function field(label, control, hint) {
  return h("div.field", { key: label },
    h("label", null, h("span", null, label), control),
    hint && h("small", null, hint));
}

/** @param {string} message */
export const invalid = (message) => new Failure(message, 400);

/**
 * Reads a whole number as people paste it, with the commas that the console shows. Undefined if nothing was typed.
 * @param {string | undefined} typed @param {string} what @param {{ signed?: boolean }} [options]
 */
export function whole(typed, what, { signed = false } = {}) {
  const clean = (typed ?? "").trim();
  if (!clean) return undefined;
  if (!/^[-+]?(\d+|\d{1,3}(,\d{3})+)$/.test(clean) || (clean.startsWith("-") && !signed)) {
    throw invalid(`${what} must be a whole number${signed ? "" : ", 0 or more"}`);
  }
  const value = BigInt(clean.replaceAll(",", ""));
  if (BigInt.asIntN(64, value) !== value) throw invalid(`${what} does not fit in 64 bits`);
  return value;
}

/** Reads `key=value` lines. @param {string} typed @param {string} what @returns {[string, string][]} */
export function pairs(typed, what) {
  return typed.split(/\r?\n/).flatMap((line, index) => {
    if (!line.trim()) return [];
    const at = line.indexOf("=");
    if (at < 0 || !line.slice(0, at).trim()) throw invalid(`line ${index + 1} of the ${what} is not key=value`);
    return [/** @type {[string, string]} */ ([line.slice(0, at).trim(), line.slice(at + 1).trim()])];
  });
}
