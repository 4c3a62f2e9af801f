import * as api from "../../core/api.js";
import { h } from "../../core/dom.js";
import { byteRate, bytes, count } from "../../core/format.js";
import { param } from "../../core/route.js";
import { choice, filterBox } from "../../parts/fields.js";
import { icon } from "../../parts/icon.js";
import { badge, button, pageHead, tag } from "../../parts/layout.js";
import { topicLink } from "../../parts/links.js";
import { empty, loaded, partial } from "../../parts/states.js";
import { paging, table } from "../../parts/table.js";
import { createTopic } from "./changes.js";

/** The worst that ails a topic's partitions. @param {Api.PartitionCounts} counts */
export function topicState({ offline, under_min_isr, under_replicated }) {
  if (offline) return badge("bad", `${count(offline)} offline`);
  if (under_min_isr) return badge("bad", `${count(under_min_isr)} under min ISR`);
  return under_replicated ? badge("warn", `${count(under_replicated)} under-replicated`) : badge("good", "Healthy");
}

export function topicsPage() {
  const [filter, show] = [param("q").trim(), param("show")];
  const asked = { filter, load: "true", internal: show ? "" : "false", troubled: show === "troubled" ? "true" : "" };
  const create = () => button([icon("plus"), "Create topic"], createTopic, { class: "primary" });
  const none = filter ? undefined : show === "troubled"
    ? empty("No topic is in trouble", "Every partition has a leader, and all its replicas in sync.")
    : empty("No topics yet", "Create one here, or from any Kafka client.", create());
  const content = [
    pageHead({ title: "Topics", actions: create() }),
    h("div.toolbar", null,
      filterBox("Filter topics"),
      choice("Show", "show", [["", "Yours"], ["all", "With internal"], ["troubled", "In trouble"]])),
    loaded(api.topics({ ...asked, ...paging() }), ({ topics, total, unreachable }) => [
      partial(unreachable),
      h("div.card", null, table({
        label: "Topics",
        rows: topics,
        total,
        none,
        key: (it) => it.name,
        columns: [
          { label: "Topic", sort: "name", class: "wide", cell: (it) => [topicLink(it.name), it.internal && [" ", tag("Internal")]] },
          { label: "State", cell: (it) => topicState(it.partitions) },
          { label: "Partitions", sort: "partitions", class: "number", cell: (it) => count(it.partitions.total) },
          { label: "Replicas", class: "number minor", cell: (it) => it.replication_factor },
          { label: "Produced", sort: "in", class: "number minor", cell: (it) => byteRate(it.bytes_in_per_sec) },
          { label: "Consumed", sort: "out", class: "number minor", cell: (it) => byteRate(it.bytes_out_per_sec) },
          { label: "Size", sort: "size", class: "number minor", cell: (it) => bytes(it.size_bytes) },
        ],
      })),
    ]),
  ];
  return { title: "Topics", content };
}
