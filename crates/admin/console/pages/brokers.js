// Every broker's leader count beside its real load, and the partitions that weigh most.

import * as api from "../core/api.js";
import { h } from "../core/dom.js";
import { byteRate, bytes, count, millis, most, percent, sum, UNKNOWN } from "../core/format.js";
import { href } from "../core/route.js";
import { text } from "../core/text.js";
import { badge, button, card, figures, meter, pageHead } from "../parts/layout.js";
import { brokerLink, partitionLink } from "../parts/links.js";
import { empty, loaded, partial } from "../parts/states.js";
import { table } from "../parts/table.js";
import { electPreferred } from "./topic/elections.js";

/** @typedef {Api.LoadedBroker} Broker */

/** @param {Broker} broker */
export function brokerState({ fenced, load, folders }) {
  if (fenced) return badge("bad", "Fenced", "It leads nothing, and clients are not told of it");
  if (!load) return badge("warn", "No answer");
  if (folders?.some((it) => it.failure)) return badge("bad", "Folder failed");
  return folders?.some((it) => it.full) ? badge("bad", "Disk full") : badge("good", "Serving");
}

/** @param {number} capacity @param {number} free */
export function diskMeter(capacity, free) {
  const used = 1 - free / capacity;
  return capacity ? meter(percent(used), used, used > 0.9 ? "bad" : used > 0.8 && "warn") : UNKNOWN;
}

/** @param {Broker} broker */
export const outbound = ({ load }) => load && load.bytes_out_per_sec + load.replication_out_per_sec;
/** @param {Broker} broker */
export const inbound = ({ load }) => load && load.bytes_in_per_sec + load.replication_in_per_sec;

/**
 * A column of figures, each with a bar of its share of the greatest.
 * @template T
 * @param {T[]} rows @param {string} label @param {(row: T) => number | null | undefined} by
 * @param {(value: number | null | undefined) => string} format @param {string} [kind]
 */
export function metered(rows, label, by, format, kind) {
  const top = most(rows, by);
  return { label, by, cell: (/** @type {T} */ row) => meter(format(by(row)), (by(row) ?? 0) / top, kind) };
}

/** @param {Broker[]} rows */
function brokerTable(rows) {
  return table({
    label: "Brokers",
    rows,
    key: (it) => it.node_id,
    none: empty("No broker has registered", "Start a node with the broker role."),
    columns: [
      { label: "Broker", by: (it) => it.node_id, cell: (it) => [brokerLink(it.node_id), it.rack && h("small", null, "Rack ", text(it.rack))] },
      { label: "State", cell: brokerState },
      metered(rows, "Leaders", (it) => it.leader_count, count, "plain"),
      { ...metered(rows, "Outbound", outbound, byteRate), hint: "To consumers and to followers" },
      { ...metered(rows, "Inbound", inbound, byteRate), hint: "From producers and from leaders", class: "minor" },
      { ...metered(rows, "Stored", (it) => it.load?.size_bytes, bytes), class: "minor" },
      { label: "Disk used", class: "minor", cell: ({ load }) => (load ? diskMeter(load.disk_capacity_bytes, load.disk_free_bytes) : UNKNOWN) },
      { label: "Replicas", class: "number minor", by: (it) => it.replica_count, cell: (it) => count(it.replica_count) },
      { label: "Busy", class: "number minor", hint: "The request threads", by: (it) => it.load?.busy, cell: (it) => percent(it.load?.busy) },
      { label: "Produce p99", class: "number minor", by: (it) => it.load?.produce_p99_ms, cell: (it) => millis(it.load?.produce_p99_ms) },
    ],
  });
}

/**
 * @template {{ topic: string, partition: number }} T
 * @param {string} title @param {T[]} rows @param {(row: T) => number | null} leader
 * @param {import("../parts/table.js").Column<T>} weight @param {string} none
 */
export function heavyCard(title, rows, leader, weight, none) {
  return card({ title }, table({
    label: title,
    id: "heavy",
    rows: rows.filter((it) => weight.by?.(it)),
    key: (it) => `${it.topic} ${it.partition}`,
    none: empty(none),
    columns: [
      { label: "Partition", class: "wide", cell: (it) => partitionLink(it.topic, it.partition) },
      { label: "Leader", class: "number", cell: (it) => brokerLink(leader(it), leader(it)) },
      { label: weight.label, cell: weight.cell },
    ],
  }));
}

export function brokersPage() {
  const actions = [
    h("a.button", { href: href(["brokers", "default"]) }, "Settings for all"),
    button("Elect preferred leaders", () => electPreferred()),
  ];
  const content = [
    pageHead({ title: "Brokers", about: "How many partitions each one leads, beside what that really costs it.", actions }),
    loaded(api.brokers(), ({ brokers, hottest, largest, unreachable }) => [
      partial(unreachable),
      h("div.card", null, figures([
        { label: "Serving", value: `${brokers.filter((it) => !it.fenced && it.load).length} of ${brokers.length}` },
        { label: "Produced", value: byteRate(sum(brokers, (it) => it.load?.bytes_in_per_sec)) },
        { label: "Consumed", value: byteRate(sum(brokers, (it) => it.load?.bytes_out_per_sec)) },
        { label: "Replicated", value: byteRate(sum(brokers, (it) => it.load?.replication_out_per_sec)) },
        { label: "Stored", value: bytes(sum(brokers, (it) => it.load?.size_bytes)) },
      ])),
      h("div.card", null, brokerTable(brokers)),
      h("div.pair", null,
        heavyCard("Hottest partitions", hottest, (it) => it.leader_id,
          metered(hottest, "In and out", (it) => it.bytes_in_per_sec + it.bytes_out_per_sec, byteRate), "No traffic"),
        heavyCard("Largest partitions", largest, (it) => it.leader_id,
          metered(largest, "Size", (it) => it.size_bytes, bytes), "No records")),
    ]),
  ];
  return { title: "Brokers", content };
}
