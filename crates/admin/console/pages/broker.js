// One broker: its load, its folders, whether it can stop, and its settings.

import * as api from "../core/api.js";
import { h } from "../core/dom.js";
import { byteRate, bytes, count, millis, percent, sentence, UNKNOWN } from "../core/format.js";
import { href, param } from "../core/route.js";
import { prose, text } from "../core/text.js";
import { chart, recent, spanChoice } from "../parts/chart.js";
import { badge, button, card, facts, figures, pageHead, tabs } from "../parts/layout.js";
import { settingsCard } from "../parts/settings.js";
import { empty, loaded, notice, partial } from "../parts/states.js";
import { table } from "../parts/table.js";
import { recentEvents } from "../parts/timeline.js";
import { decommission, decommissionNotice } from "./balance/moves.js";
import { brokerState, diskMeter, inbound, outbound } from "./brokers.js";

/** @import { Broker } from "./brokers.js" */

/** @param {Broker["folders"]} folders */
function folderTable(folders) {
  return table({
    label: "Folders",
    rows: folders ?? [],
    key: (it) => it.path,
    none: empty("Not known", "Only the broker can tell, and it does not answer."),
    columns: [
      { label: "Folder", class: "wide", cell: (it) => [h("code.bare", null, text(it.path)), it.failure && h("small", null, text(it.failure))] },
      { label: "State", cell: (it) => (it.failure ? badge("bad", "Failed") : it.full ? badge("bad", "Full") : badge("good", "Working")) },
      { label: "Disk used", class: "minor", cell: (it) => diskMeter(it.total_bytes, it.free_bytes) },
      { label: "Free", class: "number", cell: (it) => bytes(it.free_bytes) },
      { label: "Logs", class: "number minor", cell: (it) => bytes(it.log_bytes) },
      { label: "Growth", class: "number minor", cell: (it) => byteRate(it.growth_bytes_per_sec) },
      { label: "Replicas", class: "number minor", cell: (it) => count(it.replicas) },
    ],
  });
}

/** @param {number} id */
function stopCard(id) {
  return card({ title: "Can it stop now?" }, loaded(api.canStop(id), ({ ok, reasons }) => h("div.padded", null, ok
    ? notice("good", h("b", null, "Yes. "), "Every partition keeps its minimum ISR, and the quorum its majority.")
    : notice("warn", h("b", null, "No. "), reasons.map((it) => h("p", null, prose(sentence(it))))))));
}

/** @param {Broker} broker */
function loadTab(broker) {
  const { node_id: id, load } = broker;
  const series = recent(id);
  return [
    h("div.card", null, figures([
      { label: "Leads", value: count(broker.leader_count), note: `of ${count(broker.replica_count)} replicas` },
      { label: "Outbound", value: byteRate(outbound(broker)), note: load && `${byteRate(load.replication_out_per_sec)} to followers` },
      { label: "Inbound", value: byteRate(inbound(broker)), note: load && `${byteRate(load.replication_in_per_sec)} from leaders` },
      { label: "Stored", value: bytes(load?.size_bytes), note: load && `${bytes(load.disk_free_bytes)} free` },
      { label: "Threads busy", value: percent(load?.busy), note: load && `disks ${percent(load.disk_busy)}` },
    ])),
    card({ title: "Traffic", tools: spanChoice() }, h("div.charts", null,
      chart("Produced", series("bytes_in_per_sec"), byteRate),
      chart("Consumed", series("bytes_out_per_sec"), byteRate),
      chart("Produce latency, p99", series("produce_p99_ms"), millis),
      chart("Under-replicated", series("under_replicated"), count, "warn"))),
    card({ title: "Folders" }, folderTable(broker.folders)),
    h("div.pair", null,
      card({ title: "Addresses" }, facts([
        ...broker.listeners.map((it) => /** @type {[string, string]} */ ([it.name ?? "Listener", it.address])),
        ["HTTP", broker.admin_address ?? UNKNOWN],
        ["Rack", broker.rack ? text(broker.rack) : "None"],
      ])),
      stopCard(id)),
    recentEvents({ node: id }),
  ];
}

/** @param {string} id A node id, or `default` for what applies to all brokers. */
export function brokerPage(id) {
  const parent = /** @type {[string, string]} */ (["Brokers", href(["brokers"])]);
  if (id === "default") {
    const [title, about] = ["All brokers", "These apply wherever a broker or a topic has no value of its own."];
    return { title, content: [pageHead({ title, parent, about }), settingsCard("brokers/default", "all-brokers")] };
  }
  const title = `Broker ${id}`;
  const query = api.brokers();
  const broker = query.data?.brokers.find((it) => String(it.node_id) === id);
  const isSettings = param("tab") === "settings";
  const content = [
    pageHead({
      title: text(title),
      parent,
      badges: broker && brokerState(broker),
      actions: broker && button("Decommission", () => decommission(broker.node_id), { class: "risky" }),
    }),
    loaded(query, ({ unreachable }) => !broker ? empty("No broker has this id") : [
      tabs("Broker", [
        { label: "Load", href: href(["brokers", id]), isCurrent: !isSettings },
        { label: "Settings", href: href(["brokers", id], { tab: "settings" }), isCurrent: isSettings },
      ]),
      partial(unreachable.filter((it) => it.node_id === broker.node_id)),
      decommissionNotice(broker.node_id),
      isSettings ? settingsCard(`brokers/${id}`, "broker") : loadTab(broker),
    ]),
  ];
  return { title, content };
}
