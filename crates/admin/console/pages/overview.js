// The two planes side by side, the consumers, and what is wrong with any of them.

import * as api from "../core/api.js";
import { h } from "../core/dom.js";
import { byteRate, capital, count, millis, perSecond, plural, short, UNKNOWN } from "../core/format.js";
import { href } from "../core/route.js";
import { chart, recent, spanChoice } from "../parts/chart.js";
import { icon } from "../parts/icon.js";
import { card, figures, pageHead } from "../parts/layout.js";
import { loaded, partial } from "../parts/states.js";
import { recentEvents } from "../parts/timeline.js";
import { TONES, troubleList } from "../parts/trouble.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Tone } from "../parts/layout.js" */

const MAX_NODES = 24;

/** @param {string} title @param {string} kind @param {Api.Verdict} verdict @param {string} meaning @param {...Child} content */
function plane(title, kind, verdict, meaning, ...content) {
  return h("section.card.plane", { class: kind, "aria-label": title },
    h("div.verdict", { class: TONES[verdict] },
      h("h2", null, title),
      h("strong", null, icon(TONES[verdict]), capital(verdict)),
      h("p", null, meaning)),
    content);
}

/** Those in trouble come first if not all fit. @param {{ id: number, tone: Tone, state: string, href: string }[]} nodes */
function nodeChips(nodes) {
  const troubledFirst = nodes.toSorted((a, b) => Number(a.tone === "good") - Number(b.tone === "good"));
  const shown = nodes.length > MAX_NODES ? troubledFirst.slice(0, MAX_NODES) : nodes;
  return h("p.nodes", null,
    shown.map((it) => h("a", { key: it.id, href: it.href, class: it.tone }, h("i"), h("b", null, it.id), it.state)),
    nodes.length > shown.length && `and ${nodes.length - shown.length} more`);
}

/** @param {Api.ControlPlane} health */
function controlPlane({ verdict, leader_id, voters, can_lose }) {
  const series = recent();
  const meaning = verdict === "down"
    ? "Nothing can be decided: elections, ISR changes and topic changes wait."
    : `The quorum decides, and controller ${leader_id} leads it.`;
  return plane("Control plane", "control", verdict, meaning,
    figures([
      { label: "Voters up", value: `${voters.filter((it) => it.reachable).length} of ${voters.length}`, tone: verdict === "down" && "bad" },
      { label: "Active controller", value: leader_id ?? "None", tone: leader_id === null && "bad" },
      { label: "Can lose", value: can_lose === null ? UNKNOWN : plural(can_lose, "voter") },
    ]),
    nodeChips(voters.map(({ node_id: id, reachable, caught_up }) => {
      /** @type {[Tone, string]} */
      const [tone, state] = !reachable ? ["bad", "down"] : caught_up === false ? ["warn", "behind"]
        : leader_id === null ? ["warn", "waiting"] : ["good", id === leader_id ? "active" : "standby"];
      return { id, tone, state, href: href(["quorum"]) };
    })),
    h("div.charts", null,
      chart("Metadata commits", series("metadata_commits_per_sec"), perSecond),
      chart("Commit latency, p99", series("metadata_commit_p99_ms"), millis)));
}

/** @param {Api.DataPlane} health */
function dataPlane({ verdict, brokers, partitions }) {
  const series = recent();
  const meaning = {
    healthy: "Serving: every partition can be read and written.",
    degraded: "Serving every partition, with less to spare.",
    down: "Some partitions cannot be read, or cannot commit writes.",
    unknown: "This node has no metadata to judge by.",
  }[verdict];
  const { total, offline, under_replicated } = partitions;
  const troubled = (/** @type {number} */ amount) =>
    amount ? h("a", { href: href(["topics"], { show: "troubled" }) }, count(amount)) : 0;
  return plane("Data plane", "data", verdict, meaning,
    figures([
      { label: "Partitions", value: count(total) },
      { label: "Under-replicated", value: troubled(under_replicated), tone: under_replicated > 0 && "warn" },
      { label: "Offline", value: troubled(offline), tone: offline > 0 && "bad" },
    ]),
    nodeChips(brokers.map(({ node_id: id, fenced, reachable }) => {
      /** @type {[Tone, string]} */
      const [tone, state] = !reachable ? ["bad", "down"] : fenced ? ["warn", "fenced"] : ["good", "serving"];
      return { id, tone, state, href: href(["brokers", id]) };
    })),
    h("div.charts", null,
      chart("Produced", series("bytes_in_per_sec"), byteRate),
      chart("Produce latency, p99", series("produce_p99_ms"), millis)));
}

/** @param {Api.Consumers} health */
function consumers({ verdict, groups, troubled, lag }) {
  const series = recent();
  const meaning = verdict === "unknown" ? "The groups cannot be read."
    : !groups ? "There are no groups yet."
      : troubled ? `${count(troubled)} of ${plural(groups, "group")} in trouble.`
        : `${plural(groups, "group")}, ${plural(lag, "record")} behind.`;
  return plane("Consumers", "consumer", verdict, meaning,
    h("div.charts", null,
      chart("Consumed", series("bytes_out_per_sec"), byteRate),
      chart("Lag, in records", series("consumer_lag"), short),
      chart("Records produced", series("records_in_per_sec"), perSecond)));
}

export function overviewPage() {
  const { data: cluster } = api.cluster();
  const about = cluster
    ? [`${plural(cluster.brokers.length, "broker")} · ${plural(cluster.topic_count, "topic")} · Cluster `, h("code.bare", null, cluster.cluster_id)]
    : "\u00a0";
  const content = [
    pageHead({ title: "Overview", about, actions: spanChoice() }),
    loaded(api.problems(), ({ health, problems, consumers: readers, unreachable }) => [
      h("div.pair", null, controlPlane(health.control_plane), dataPlane(health.data_plane)),
      problems.length ? card({ title: "Problems" }, troubleList(problems)) : partial(unreachable),
      consumers(readers),
      recentEvents({}),
    ]),
  ];
  return { title: "Overview", content };
}
