// One group: how far behind it is and why, who reads what, and its commits and rebalances over time.

import * as api from "../../core/api.js";
import { h } from "../../core/dom.js";
import { ago, clock, count, millis, most, perSecond, ranges, seconds, sentence, short, utc } from "../../core/format.js";
import { href } from "../../core/route.js";
import { name, plain, prose, text } from "../../core/text.js";
import { chart, spanChoice, spanMs } from "../../parts/chart.js";
import { badge, button, card, figures, meter, pageHead, quiet } from "../../parts/layout.js";
import { brokerLink, partitionLink, topicLink } from "../../parts/links.js";
import { empty, loaded, partial } from "../../parts/states.js";
import { paging, table } from "../../parts/table.js";
import { deleteGroup, resetOffsets } from "./changes.js";
import { PROGRESS, progressBadge } from "./list.js";

const PAGE_PARTITIONS = 25;

/** @param {string} id */
function historyCard(id) {
  const all = api.groupHistory(id).data?.samples;
  const samples = all?.filter((it) => it.at_ms >= (all.at(-1)?.at_ms ?? 0) - spanMs());
  /** @param {(sample: Api.GroupSample, at: number) => import("../../core/format.js").Amount} of */
  const series = (of) => samples?.map((it, at) => ({ atMs: it.at_ms, value: of(it, at) === null ? null : Number(of(it, at)) }));
  const committed = series((it, at) => {
    const before = samples?.[at - 1];
    if (!before || it.committed < before.committed) return null;
    return (Number(BigInt(it.committed) - BigInt(before.committed)) * 1000) / (it.at_ms - before.at_ms);
  });
  return card({ title: "History", tools: spanChoice() }, h("div.charts", null,
    chart("Lag, in records", series((it) => it.lag), short),
    chart("Records committed", committed, perSecond),
    chart("Members", series((it) => it.members), count)));
}

/** @param {Api.Holdup} by */
function holdup({ offset, transactional_id: id }) {
  const whose = id !== null && [" of ", h("a", { href: href(["transactions"], { q: id }) }, name(id))];
  return h("small", null, `Waits at offset ${count(offset)} for an open transaction`, whose);
}

/** @param {Api.Group} group */
function partitionsCard({ partitions, total, members, observed_at_ms }) {
  const clients = new Map(members.map((it) => [it.member_id, it.client_id]));
  const top = most(partitions, (it) => it.lag);
  /** @param {Api.GroupPartition} row */
  const commit = ({ topic, partition, current_offset: from }) => from === null ? count(from)
    : h("a", { href: href(["topics", topic], { tab: "records", partition, from }), title: "Read from here" }, count(from));
  return card({ title: "Partitions" }, table({
    label: "Partitions",
    rows: partitions,
    total,
    pageRows: PAGE_PARTITIONS,
    key: (it) => `${it.topic} ${it.partition}`,
    none: empty("No commits and no assignment"),
    columns: [
      {
        label: "Partition",
        sort: "partition",
        class: "wide",
        cell: (it) => [
          partitionLink(it.topic, it.partition),
          it.error && h("small", null, prose(it.error)),
          it.status === "held-up" && it.held_by && holdup(it.held_by),
          !!it.expired && h("small.bad", null, "Records were deleted before they were read"),
        ],
      },
      { label: "Progress", cell: (it) => progressBadge(it.status) },
      { label: "Client", class: "minor value", cell: (it) => (it.member_id === null ? quiet("None") : name(clients.get(it.member_id) ?? it.member_id)) },
      { label: "Committed", class: "number minor", cell: commit },
      { label: "End", class: "number minor", cell: (it) => count(it.log_end_offset) },
      { label: "Lag", sort: "lag", cell: (it) => meter(count(it.lag), Number(it.lag) / top) },
      { label: "Oldest unread", class: "number minor", cell: (it) => seconds(it.lag_seconds) },
      { label: "Last commit", class: "number minor", cell: (it) => ago(it.committed_at_ms, observed_at_ms) },
    ],
  }));
}

/** @param {Api.Member[]} members */
function membersCard(members) {
  /** @param {Api.Member} member */
  function assignment(member) {
    const topics = Object.entries(member.assignment);
    return topics.length ? topics.map(([topic, indexes]) => h("div", null, topicLink(topic), " ", ranges(indexes))) : quiet("Nothing");
  }
  return card({ title: "Members" }, table({
    label: "Members",
    id: "members",
    rows: members,
    pageRows: 10,
    key: (it) => it.member_id,
    none: empty("No members", "Its offsets are kept until they expire."),
    columns: [
      { label: "Client", class: "value", cell: (it) => [name(it.client_id), h("small", null, name(it.instance_id ?? it.member_id))] },
      { label: "Host", class: "minor", cell: (it) => text(it.host) },
      { label: "Assignment", class: "value", cell: assignment },
    ],
  }));
}

/** @param {Api.Group} group */
function rebalancesCard({ group_id, rebalances }) {
  const tools = h("a.more", { href: href(["events"], { group: group_id }) }, "Earlier events");
  return card({ title: "Rebalances", tools }, table({
    label: "Rebalances",
    id: "rebalances",
    rows: (rebalances ?? []).map((it, at) => ({ ...it, at })).toReversed(),
    key: (it) => it.at,
    none: empty("None under this coordinator"),
    columns: [
      { label: "Began", cell: (it) => h("time.quiet", { title: utc(it.started_at_ms) }, clock(it.started_at_ms)) },
      { label: "Cause", class: "wide", cell: (it) => text(sentence(it.cause)) },
      { label: "Took", class: "number", cell: (it) => (it.finished ? millis(it.duration_ms) : badge("info", `${millis(it.duration_ms)} so far`)) },
    ],
  }));
}

/** @param {string} id */
export function groupPage(id) {
  const query = api.group(id, paging(PAGE_PARTITIONS));
  const group = query.data;
  const content = [
    pageHead({
      title: name(id),
      parent: ["Groups", href(["groups"])],
      badges: group && progressBadge(group.status),
      about: group && [PROGRESS[group.status][2], " Coordinated by ", brokerLink(group.coordinator_id, `broker ${group.coordinator_id}`), "."],
      actions: group && [button("Reset offsets", () => resetOffsets(group)), button("Delete", () => deleteGroup(group), { class: "risky" })],
    }),
    loaded(query, (it) => [
      partial(it.unreachable),
      h("div.card", null, figures([
        { label: "Lag", value: count(it.lag), note: "records" },
        { label: "Oldest unread", value: seconds(it.lag_seconds), note: !!it.catch_up_seconds && `caught up in ${seconds(it.catch_up_seconds)}` },
        { label: "Consumed", value: perSecond(it.consume_rate), note: `${perSecond(it.produce_rate)} produced` },
        { label: "Members", value: count(it.members.length), note: plain([`${it.protocol} protocol`, it.assignor].filter(Boolean).join(", ")) },
        { label: "State", value: it.state, note: it.epoch !== null && `epoch ${count(it.epoch)}` },
      ])),
      historyCard(id),
      partitionsCard(it),
      h("div.pair", null, membersCard(it.members), rebalancesCard(it)),
    ]),
  ];
  return { title: id, content };
}
