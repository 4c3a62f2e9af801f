// Each replica as a bar: solid up to the high watermark that it knows, hatched from there to its log end.

import { h } from "../../core/dom.js";
import { bytes, count, minus, most } from "../../core/format.js";
import { href, param, setParams } from "../../core/route.js";
import { choice, digits, menu } from "../../parts/fields.js";
import { badge, button } from "../../parts/layout.js";
import { brokerLink } from "../../parts/links.js";
import { empty, partial } from "../../parts/states.js";
import { pager, paging } from "../../parts/table.js";
import { electUnclean } from "./elections.js";

/** @import { Amount } from "../../core/format.js" */

const PAGE_PARTITIONS = 20;
/** A gap of a few records in a log of billions would be invisible, so the bars start at most this many gaps back. */
const MAX_GAPS_SHOWN = 8;

export const FIRST_PAGE = { offset: 0, limit: PAGE_PARTITIONS };

/** What the address asks the API for. */
export function partitionFilter() {
  const partition = param("partition").trim().replaceAll(",", "");
  return {
    ...paging(PAGE_PARTITIONS),
    troubled: param("show") ? "true" : "",
    partition: /^\d{1,9}$/.test(partition) ? partition : "",
  };
}

/** Places offsets on a scale that a partition's replicas share. @param {Api.Partition} partition */
function scale({ replicas, high_watermark, log_start_offset }) {
  const marks = [high_watermark, ...replicas.map((it) => it.log_end_offset)].filter((it) => it !== null);
  const end = marks.reduce((a, b) => (a > b ? a : b), 0);
  const back = (/** @type {Amount} */ offset) => Number(minus(end, offset));
  const length = back(log_start_offset ?? 0);
  const gap = most(marks, back);
  const span = gap ? Math.max(gap, Math.min(length, gap * MAX_GAPS_SHOWN)) : length;
  const place = (/** @type {Amount} */ offset) =>
    `${offset === null || !span ? 0 : Math.max(0, 100 - (back(offset) / span) * 100).toFixed(1)}%`;
  return { place, back, isCut: span < length };
}

/** @param {Api.Partition} partition */
function partitionState({ leader_id, isr, min_isr, replicas }) {
  if (leader_id === null) return badge("bad", "Offline");
  if (isr.length < (min_isr ?? 0)) return badge("bad", "Under min ISR");
  if (replicas.some((it) => it.adding || it.removing)) return badge("info", "Moving");
  return isr.length < replicas.length && badge("warn", "Under-replicated");
}

/** @param {Api.Partition} partition @param {Api.Replica} replica @returns {[string, string]} */
function role({ leader_id, elr }, { node_id, in_sync, offline, adding, removing }) {
  if (offline) return ["Folder failed", "bad"];
  if (node_id === leader_id) return ["Leader", "leads"];
  if (in_sync) return [removing ? "Leaving" : "In sync", ""];
  if (adding) return ["Copying", "info"];
  return [elr?.includes(node_id) ? "Out, eligible" : "Out of sync", "warn"];
}

/** @param {string} topic @param {Api.Partition} partition */
function partitionRows(topic, partition) {
  const { partition: index, replicas, waiting_for: waiting } = partition;
  const { place, back, isCut } = scale(partition);
  const head = h("th", { scope: "rowgroup", rowspan: replicas.length },
    h("a", { href: href(["topics", topic], { tab: "records", partition: index }), "aria-label": `Records of partition ${index}` }, index),
    partitionState(partition),
    h("small", { class: !waiting && "minor" }, waiting
      ? `Waits for ${waiting.node_ids.length === 1 ? "broker" : waiting.needs_all ? "all of" : "any of"} ${waiting.node_ids.join(", ")}`
      : `Epoch ${partition.leader_epoch} · from ${count(partition.log_start_offset)}`),
    waiting && button("Force a leader", () => electUnclean(topic, index), { class: "small risky" }));
  return h("tbody", { key: index }, replicas.map((replica, at) => {
    const { node_id, log_end_offset: end, reported_by } = replica;
    const [label, tone] = role(partition, replica);
    const isHearsay = end !== null && reported_by !== node_id;
    // A replica that cannot be asked holds the committed records up to where its leader last saw it.
    const known = replica.high_watermark ?? partition.high_watermark;
    const committed = end !== null && known !== null && known > end ? end : known;
    return h("tr", { key: node_id, class: tone },
      at === 0 && head,
      h("td", null, brokerLink(node_id, [h("span.minor", null, "Broker "), node_id])),
      h("td.role", null, label),
      h("td.wide", null, h("span.log", { class: isCut && "cut", "aria-hidden": true },
        h("i.written", { style: { width: place(end) } }),
        h("i.committed", { style: { width: end === null ? "0" : place(committed) } }),
        partition.high_watermark !== null && h("i.mark", { style: { left: place(partition.high_watermark) } }))),
      h("td.number.minor", null, count(replica.high_watermark)),
      h("td.number", { title: isHearsay ? `As broker ${reported_by} last saw it` : null }, isHearsay && "≈ ", count(end)),
      h("td.number.minor.behind", null, end !== null && back(end) > 0 && count(back(end))),
      h("td.number.minor", null, bytes(replica.size_bytes)));
  }));
}

/** @param {Api.Topic} topic */
export function partitionsTab({ name, partitions, total, unreachable }) {
  const oninput = (/** @type {import("../../parts/fields.js").Edit} */ event) => setParams({ partition: event.target.value, page: null });
  /** @type {(label: string, kind?: string, title?: string) => import("../../core/dom.js").Child} */
  const heading = (label, kind, title) => h("th", { scope: "col", class: kind, title }, label);
  const none = param("partition") ? empty("No such partition") : empty("No partition is in trouble");
  return [
    partial(unreachable),
    h("div.toolbar", null,
      digits({ class: "short", placeholder: "Partition", "aria-label": "Partition", value: param("partition"), oninput }),
      choice("Show", "show", [["", "All"], ["troubled", "In trouble"]]),
      menu("Order", "sort", [["", "By number"], ["-size", "Largest first"], ["-lag", "Most behind first"]]),
      h("p.legend", null,
        h("span", null, h("i.committed"), "Below its HW"),
        h("span", null, h("i.written"), "Up to its LEO"),
        h("span", null, h("i.mark"), "The leader's HW"))),
    h("div.card", null, !total ? none : [
      h("div.scroll", null, h("table.replicas", { "aria-label": "Replicas" },
        h("thead", null, h("tr", null,
          heading("Partition"), heading("Replica"), heading("ISR", "role"), heading("Log", "wide"),
          heading("HW", "number minor", "The high watermark, as this replica knows it"),
          heading("LEO", "number", "The log end offset"),
          heading("Behind", "number minor", "Records that the longest replica has beyond this one"),
          heading("Size", "number minor"))),
        partitions.map((it) => partitionRows(name, it)))),
      pager("partitions", total, paging(PAGE_PARTITIONS)),
    ]),
  ];
}
