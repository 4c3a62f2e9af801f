// A figure over time. Its only scale is its high-water mark: a dashed line at the highest value shown.
// All charts share one cursor, so that a moment can be read across both planes.

import * as api from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { clock, most, UNKNOWN } from "../core/format.js";
import { param } from "../core/route.js";
import { choice } from "./fields.js";

/** @typedef {{ atMs: number, value: number | null }} Point */

const [WIDTH, HEIGHT] = [600, 100];
const SPANS_MS = new Map([["5m", 300_000], ["", 900_000], ["1h", 3_600_000]]);

/** @type {number | null} */
let cursorMs = null;

/** @param {number | null} atMs */
function point(atMs) {
  cursorMs = atMs;
  redraw();
}

export const spanMs = () => SPANS_MS.get(param("span")) ?? 900_000;
export const spanChoice = () => choice("Time span", "span", [["5m", "5 min"], ["", "15 min"], ["1h", "1 h"]]);

/** The stretches without a gap, as coordinates. @param {Point[]} points @param {(it: Point) => number[]} place */
function stretches(points, place) {
  /** @type {number[][][]} */
  const all = [[]];
  for (const it of points) {
    if (it.value === null) all.push([]);
    else all.at(-1)?.push(place(it));
  }
  return all.filter((it) => it.length);
}

/** @param {string} label @param {Point[] | undefined} given @param {(value: number) => string} format @param {string} [kind] */
export function chart(label, given, format, kind) {
  const points = given ?? [];
  const known = points.filter((it) => it.value !== null);
  const endMs = points.at(-1)?.atMs ?? 0;
  const startMs = Math.min(points[0]?.atMs ?? 0, endMs - 60_000);
  const peak = most(known, (it) => it.value);
  const place = (/** @type {Point} */ it) => [
    Number((((it.atMs - startMs) / (endMs - startMs)) * WIDTH).toFixed(1)),
    Number((HEIGHT - (peak ? ((it.value ?? 0) / peak) * HEIGHT : 0)).toFixed(1)),
  ];
  const runs = stretches(points, place);
  // A lone value, such as the latency of the only commit in a while, stands as a stem.
  const line = runs.map((run) => `M${run.join("L")}${run.length > 1 ? "" : `V${HEIGHT}`}`).join("");
  const area = runs.map((run) => `M${run[0][0]},${HEIGHT}L${run.join("L")}V${HEIGHT}z`).join("");

  const at = cursorMs;
  const isPointed = at !== null && known.length > 0 && at >= points[0].atMs;
  const nearest = (/** @type {Point} */ a, /** @type {Point} */ b) =>
    Math.abs(a.atMs - (at ?? 0)) <= Math.abs(b.atMs - (at ?? 0)) ? a : b;
  // The newest step may not have been measured yet.
  const shown = isPointed ? points.reduce(nearest) : points.slice(-3).findLast((it) => it.value !== null);
  const reading = shown && shown.value !== null ? format(shown.value) : UNKNOWN;

  /** @param {PointerEvent & { currentTarget: Element }} event */
  function onpointermove({ clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    point(startMs + ((clientX - left) / width) * (endMs - startMs));
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const from = shown ? points.indexOf(shown) : points.length - 1;
    const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: points.length - 1 }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (points[to]) point(points[to].atMs);
  }

  const leave = () => point(null);
  const plot = {
    tabindex: 0, role: "img", "aria-label": `${label}: ${reading}, at most ${format(peak)} since ${clock(startMs)}`,
    onpointermove, onkeydown, onpointerleave: leave, onblur: leave,
  };
  return h("figure.chart", { class: peak > 0 && kind },
    h("figcaption", null, h("span", null, label), h("b", null, reading)),
    known.length
      ? h("div.plot", { key: "plot", ...plot },
        h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
          h("path.area", { d: area }), h("path.line", { d: line })),
        peak > 0 && h("span.peak", null, h("span", null, format(peak))),
        isPointed && shown && h("i.cursor", { style: { left: `${(place(shown)[0] / WIDTH) * 100}%` } }))
      : h("div.plot.blank", null, given ? "Nothing measured" : ""),
    h("div.axis", { "aria-hidden": true },
      h("span", null, known.length ? clock(startMs) : ""),
      h("span", null, known.length ? clock(isPointed && shown ? shown.atMs : endMs) : "")));
}

/** Gives each series of the cluster's recent history, or of one node's. @param {number} [node] */
export function recent(node) {
  const { data } = api.history({ last_ms: spanMs(), node });
  // A young cluster's few points fill the charts, rather than huddle at their edge.
  const starts = Object.values(data?.series ?? {}).map((values) => values.findIndex((it) => it !== null));
  const first = Math.min(...starts.filter((it) => it >= 0));
  return (/** @type {string} */ name) =>
    data?.series[name].map((value, step) => ({ atMs: data.start_ms + step * data.step_ms, value })).slice(first);
}
