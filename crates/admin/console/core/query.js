// Keeps what the page shows fresh. A page names what it needs each time it is drawn, and whatever the last drawing
// named is asked for again and again, one request at a time. An answer that fails leaves the one before in place.

import { redraw } from "./dom.js";
import { Failure, request } from "./http.js";

/**
 * @template T
 * @typedef {object} Query
 * @property {T} [data] The latest answer.
 * @property {number} [atMs] When it came.
 * @property {Failure} [failure] Why the latest request failed, if it did.
 */
/** @typedef {Query<any> & { everyMs: number, dueMs: number, asking?: AbortController }} Entry */

const EVERY_MS = 2000;
/** A slow answer is asked for less often, so that an open console takes at most this share of a busy node's time. */
const MAX_DUTY = 1 / 3;
const MAX_PAUSE_MS = 10_000;
/** Each refusal is a line in the audit log. */
const REFUSED_EVERY_MS = 60_000;
/** Answers that no page shows are kept so that going back is instant, up to this many and this old. */
const MAX_KEPT = 12;
const MAX_KEPT_MS = 30_000;

/** @type {Map<string, Entry>} */
const entries = new Map();
/** @type {Set<string>} */
let wanted = new Set();
let paused = false;
/** What lasts from one drawing to the next, for as long as each one asks for it. */
let held = /** @type {Map<string, { value: any, ending: AbortController }>} */ (new Map());
let heldBefore = held;

/**
 * A value that is made when a drawing first asks for it, and let go when one no longer does.
 * @template T
 * @param {string} key
 * @param {(ended: AbortSignal) => T} make
 * @returns {T}
 */
export function whileShown(key, make) {
  let holding = held.get(key) ?? heldBefore.get(key);
  if (!holding) {
    const ending = new AbortController();
    holding = { value: make(ending.signal), ending };
  }
  held.set(key, holding);
  return holding.value;
}

/**
 * When only the parameters of a path change, the last answer stands in until the next, so that a table does not blink.
 * @param {string} path
 * @param {{ everyMs?: number, slot?: string }} [options] `everyMs: Infinity` asks until it has an answer. `slot` tells
 *   apart two uses of one route.
 * @returns {Query<any>}
 */
export function query(path, { everyMs = EVERY_MS, slot = "" } = {}) {
  wanted.add(path);
  const entry = entries.get(path) ?? { everyMs, dueMs: 0 };
  entries.set(path, entry);
  const last = whileShown(`${path.split("?")[0]} ${slot}`, () => ({ entry }));
  if (entry.data !== undefined || entry.failure) last.entry = entry;
  return last.entry;
}

/** Runs a drawing, and then follows what it named. @param {() => void} draw */
export function tracking(draw) {
  [wanted, heldBefore, held] = [new Set(), held, new Map()];
  draw();
  for (const [key, { ending }] of heldBefore) if (!held.has(key)) ending.abort();
  const idle = [...entries].filter(([path]) => !wanted.has(path));
  idle.forEach(([path, entry], index) => {
    entry.asking?.abort();
    entry.dueMs = 0;
    const isOld = Date.now() - (entry.atMs ?? 0) > MAX_KEPT_MS;
    if (isOld || entry.failure || index < idle.length - MAX_KEPT) entries.delete(path);
  });
  poll();
}

function poll() {
  for (const path of wanted) {
    const entry = /** @type {Entry} */ (entries.get(path));
    const isDue = entry.dueMs === 0 || (!paused && !document.hidden && entry.dueMs <= performance.now());
    if (isDue && !entry.asking) void ask(path, entry);
  }
}

/** @param {string} path @param {Entry} entry */
async function ask(path, entry) {
  const { signal } = (entry.asking = new AbortController());
  const startMs = performance.now();
  try {
    entry.data = await request("GET", path, undefined, signal);
    entry.atMs = Date.now();
    entry.failure = undefined;
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    if (!signal.aborted) entry.failure = error;
    // What is gone, or is no longer the user's to see, is not stale.
    if ([401, 403, 404].includes(error.status)) entry.data = undefined;
    const session = entries.get("session");
    if (error.status === 401 && session && session !== entry) session.dueMs = 0;
  }
  const restMs = Math.min((performance.now() - startMs) * (1 / MAX_DUTY - 1), MAX_PAUSE_MS);
  const waitMs = entry.failure?.status === 403 ? REFUSED_EVERY_MS : entry.failure ? EVERY_MS : Math.max(entry.everyMs, restMs);
  entry.dueMs = signal.aborted ? 0 : performance.now() + waitMs;
  entry.asking = undefined;
  redraw();
}

/** Asks for everything at once. An answer that is on its way may be older than a change, and is dropped. */
export function refresh() {
  for (const entry of entries.values()) {
    entry.asking?.abort();
    entry.dueMs = 0;
  }
  redraw();
}

/** Drops every answer, for a change of user. */
export function forget() {
  for (const entry of entries.values()) {
    entry.asking?.abort();
    Object.assign(entry, { data: undefined, atMs: undefined, failure: undefined, dueMs: 0 });
  }
  redraw();
}

export const isPaused = () => paused;

/** @param {boolean} value */
export function setPaused(value) {
  paused = value;
  redraw();
}

setInterval(poll, 250);
