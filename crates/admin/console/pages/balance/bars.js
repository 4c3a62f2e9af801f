// Each broker's three loads as bars, against the band around the mean that balancing aims for.

import { h } from "../../core/dom.js";
import { byteRate, bytes, most, times } from "../../core/format.js";

/** @typedef {{ id: number, loads: Api.RelativeLoad[] }} Row One load for each of the series. */

export const MEASURES = /** @type {const} */ ([
  { label: "Outbound", worst: "outbound", amount: "outbound_bytes_per_sec", ratio: "outbound_ratio", format: byteRate },
  { label: "Inbound", worst: "inbound", amount: "inbound_bytes_per_sec", ratio: "inbound_ratio", format: byteRate },
  { label: "Disk", worst: "disk", amount: "disk_bytes", ratio: "disk_ratio", format: bytes },
]);

export const AIM = 0.1;
/** Beyond this many brokers, a chart shows those furthest from the mean. */
const MAX_BROKERS = 12;

/** @param {(typeof MEASURES)[number]} measure @param {Row[]} all @param {[string, string][]} series */
function measureChart({ label, amount, ratio, format }, all, series) {
  const distance = (/** @type {Row} */ row) => most(row.loads, (it) => Math.abs((it[ratio] ?? 1) - 1));
  const rows = all.toSorted((a, b) => distance(b) - distance(a)).slice(0, MAX_BROKERS).sort((a, b) => a.id - b.id);
  const top = Math.max(1.5, most(rows.flatMap((it) => it.loads), (it) => it[ratio]));
  const place = (/** @type {number} */ value) => `${((value / top) * 100).toFixed(1)}%`;
  const isIdle = rows.every((row) => row.loads.every((it) => it[ratio] === null));
  const note = isIdle ? "too little to balance" : all.length > rows.length && `the ${MAX_BROKERS} furthest from the mean`;
  return h("figure.loads", { style: { "--mean": place(1), "--aim": place(AIM) }, class: isIdle && "idle" },
    h("figcaption", null, label, note && h("span.quiet", null, ` · ${note}`)),
    h("table", { "aria-label": label }, rows.map(({ id, loads }) => h("tbody", { key: id }, loads.map((load, at) =>
      h("tr", { class: [series[at][1], (load[ratio] ?? 0) > 1 + AIM && "over"].filter(Boolean).join(" ") },
        at === 0 && h("th", { scope: "rowgroup", rowspan: loads.length }, h("span.unseen-label", null, "Broker "), id),
        h("td.bar", null, h("span.unseen-label", null, series[at][0]), h("i", { style: { width: place(load[ratio] ?? 0) } })),
        h("td.number.ratio", null, times(load[ratio])),
        h("td.number", null, format(load[amount]))))))));
}

/** @param {Row[]} rows @param {[label: string, kind: "before" | "predicted" | "now"][]} series */
export function loadCharts(rows, series) {
  return [
    h("div.trio", null, MEASURES.map((measure) => measureChart(measure, rows, series))),
    h("p.legend.padded", null,
      series.map(([label, kind]) => h("span", null, h("i", { class: kind }), label)),
      h("span", null, h("i.over"), "Too high"),
      h("span", null, h("i.aim"), "Within 10% of the mean"),
      h("span", null, "One row a broker. Disk is relative to capacity.")),
  ];
}
