// The address holds all that a page shows: its subject, tab, filter, order and position. It lives in the fragment, so
// the console works behind any path prefix.

import { redraw } from "./dom.js";

/** @typedef {Record<string, string | number | bigint | null | undefined>} Params */

/** @param {string} segment */
function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

export function route() {
  const [, path, given] = /** @type {string[]} */ (location.hash.match(/^#?\/?([^?]*)\??(.*)$/s));
  return { path: path.split("/").map(decoded), params: new URLSearchParams(given) };
}

/** @param {string} name */
export const param = (name) => route().params.get(name) ?? "";

/** `?a=1`, without the empty values. @param {Params} params */
export function search(params) {
  const given = Object.entries(params).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {(string | number)[]} path @param {Params} [params] */
export const href = (path, params = {}) => `#/${path.map(encodeURIComponent).join("/")}${search(params)}`;

/** This page, with some parameters changed. @param {Params} changes */
export function here(changes) {
  const { path, params } = route();
  return href(path, { ...Object.fromEntries(params), ...changes });
}

/** Changes parameters without a step in the history. @param {Params} changes */
export function setParams(changes) {
  history.replaceState(null, "", here(changes));
  redraw();
}

/** @param {string} target */
export function go(target) {
  location.hash = target;
}
