// The open transactions, the oldest first: whose they are, and which partitions wait for them.

import * as api from "../core/api.js";
import { h } from "../core/dom.js";
import { count, millis, plural, ranges, UNKNOWN } from "../core/format.js";
import { here, param } from "../core/route.js";
import { name } from "../core/text.js";
import { filterBox } from "../parts/fields.js";
import { badge, pageHead, quiet, tabs } from "../parts/layout.js";
import { brokerLink, topicLink } from "../parts/links.js";
import { empty, loaded, notice, partial } from "../parts/states.js";
import { paging, table } from "../parts/table.js";

const TOPICS_SHOWN = 3;

/** @param {Api.Transaction} transaction */
function partitions(transaction) {
  const topics = Object.entries(transaction.partitions);
  return [
    topics.slice(0, TOPICS_SHOWN).map(([topic, indexes]) => h("div", null, topicLink(topic), " ", ranges(indexes))),
    topics.length > TOPICS_SHOWN && quiet(`+${topics.length - TOPICS_SHOWN}`),
  ];
}

/** @param {Api.Transactions} answer @param {import("../core/dom.js").Child} none */
function transactionTable({ transactions, total, omitted, observed_at_ms, offline_partitions, unreachable }, none) {
  /** @param {Api.Transaction} it */
  const openFor = (it) => (it.open && it.started_at_ms !== null ? millis(Math.max(0, observed_at_ms - it.started_at_ms)) : UNKNOWN);
  return [
    partial(unreachable),
    offline_partitions > 0 && notice("warn", h("b", null, "Some transactions may be missing. "),
      `${plural(offline_partitions, "partition of __transaction_state has", "partitions of __transaction_state have")} no leader.`),
    omitted > 0 && notice("info", `${count(omitted)} more are not listed. A filter narrows the list.`),
    h("div.card", null, table({
      label: "Transactions", rows: transactions, total, none, key: (it) => it.transactional_id,
      columns: [
        { label: "Transactional id", class: "wide", cell: (it) => [name(it.transactional_id), h("small", null, `Producer ${it.producer_id}, epoch ${it.producer_epoch}`)] },
        { label: "State", cell: (it) => badge(it.open ? "info" : "idle", it.state) },
        { label: "Partitions", class: "minor value", cell: partitions },
        { label: "Coordinator", class: "minor", cell: (it) => brokerLink(it.coordinator_id) },
        { label: "Open for", class: "number", cell: openFor },
        { label: "Timeout", class: "number minor", cell: (it) => millis(it.timeout_ms) },
      ],
    })),
  ];
}

export function transactionsPage() {
  const all = param("all") === "true";
  const title = all ? "No transactional ids yet" : "No transaction is open";
  const none = param("q") ? undefined : empty(title, "Readers of committed records wait at the first record of an open transaction.");
  const { offset, limit } = paging();
  const content = [
    pageHead({ title: "Transactions" }),
    tabs("Which", [
      { label: "Open", href: here({ all: null, page: null }), isCurrent: !all },
      { label: "All ids", href: here({ all: "true", page: null }), isCurrent: all },
    ]),
    h("div.toolbar", null, filterBox("Filter transactions")),
    loaded(api.transactions({ filter: param("q").trim(), all: all ? "true" : "", offset, limit }), (it) => transactionTable(it, none)),
  ];
  return { title: "Transactions", content };
}
