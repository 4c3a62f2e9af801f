// What all plans share, and the two that start from other pages: a decommission, and a change of replication.

import * as api from "../../core/api.js";
import { h } from "../../core/dom.js";
import { bytes, plural, sentence } from "../../core/format.js";
import { request } from "../../core/http.js";
import { go, href, search } from "../../core/route.js";
import { prose, text } from "../../core/text.js";
import { openForm } from "../../parts/dialog.js";
import { digits, field, input, invalid, whole } from "../../parts/fields.js";
import { icon } from "../../parts/icon.js";
import { button } from "../../parts/layout.js";
import { loaded, notice } from "../../parts/states.js";
import { shortList } from "../../parts/table.js";

/** @param {number[]} from @param {number[]} to */
export function replicaChange(from, to) {
  /** @type {(ids: number[], others: number[], kind: string) => import("../../core/dom.js").Child} */
  const list = (ids, others, kind) => ids.map((id) => h(others.includes(id) ? "span" : kind, null, id));
  return h("span.change.replica-ids", null,
    h("span", null, list(from, to, "del")), icon("arrow"), h("span.unseen-label", null, " to "), h("span", null, list(to, from, "ins")));
}

/** @param {Api.Proposal} proposal */
export function cost({ leader_moves, replica_moves, bytes_to_copy }) {
  return `It moves ${plural(leader_moves, "leader")} and ${plural(replica_moves, "replica")}, and copies ${bytes_to_copy ? bytes(bytes_to_copy) : "nothing"}.`;
}

/** @param {number | null} throttle The cluster's. */
export function paceFields(throttle) {
  return h("div.pair", null,
    field("Throttle, in MB/s", input({ name: "throttle", inputmode: "decimal", placeholder: throttle ? String(Number((throttle / 1e6).toFixed(2))) : "Default" }), "For each broker."),
    field("Moves at a time", digits({ name: "concurrency", placeholder: "Default" })));
}

/** @param {Record<string, string | undefined>} typed */
export function pace({ throttle = "", concurrency }) {
  const rate = throttle.trim() ? Math.round(Number(throttle) * 1e6) : undefined;
  if (rate !== undefined && !(rate > 0 && Number.isSafeInteger(rate))) throw invalid("the throttle must be a number above 0, such as 50 or 0.5");
  return { bytes_per_second: rate, concurrent_moves: whole(concurrency, "the number of moves at a time") };
}

/** @param {Api.Started} started */
export function follow({ plan }) {
  if (!plan) return "Nothing needs to move.";
  go(href(["balance"], { tab: "progress" }));
  return `Started ${plural(plan.counts.total, "move")}.`;
}

/** @param {number} id */
export function decommission(id) {
  const preview = () => api.plan({ decommission: id });
  openForm({
    title: () => `Decommission broker ${id}?`,
    body: () => loaded(preview(), (proposal) => [
      h("p", null, "Every replica leaves this broker, and it gets no new ones. It serves until it is empty. ", cost(proposal)),
      paceFields(proposal.bytes_per_second),
    ]),
    verb: "Decommission",
    isDestructive: true,
    isReady: () => !!preview().data,
    submit: async (typed) => follow(await request("POST", `balance/decommission/${id}`, pace(typed))),
  });
}

/** @param {number} id */
export function decommissionNotice(id) {
  const { data } = api.decommission(id);
  if (!data || data.state === "serving") return null;
  const callOff = () => openForm({
    title: () => `Keep broker ${id}?`,
    body: () => h("p", null, "Its running moves are undone, and it can get replicas again. Those that have left stay away until a plan brings them back."),
    verb: "Keep it",
    async submit() {
      await request("DELETE", `balance/decommission/${id}`);
      return `Broker ${id} stays.`;
    },
  });
  return notice(data.state === "stalled" ? "warn" : "info", prose(sentence(data.message)), " ", button("Keep this broker", callOff, { class: "small" }));
}

/** @param {string} topic @param {number} factor */
export function changeReplication(topic, factor) {
  openForm({
    title: () => ["Change the replication of ", text(topic)],
    body: () => field("Replication factor", digits({ name: "factor", required: true }), `It is ${factor} now.`),
    verb: "Preview",
    async submit(typed) {
      const change = { topic, replication_factor: Number(whole(typed.factor, "the replication factor")) };
      confirmReplication(change, change.replication_factor < factor, await request("GET", `balance/plan${search(change)}`));
    },
  });
}

/** @param {{ topic: string, replication_factor: number }} change @param {boolean} isFewer @param {Api.Proposal} proposal */
function confirmReplication(change, isFewer, proposal) {
  openForm({
    title: () => [`Keep ${plural(change.replication_factor, "replica")} of `, text(change.topic), "?"],
    body: () => [
      shortList(["Partition", "Replicas", "Copies"], proposal.partitions, (it) => [it.partition, replicaChange(it.from, it.replicas), bytes(it.bytes)]),
      isFewer
        ? notice("warn", "The replicas that are dropped are deleted, and the topic will survive fewer failures.")
        : paceFields(proposal.bytes_per_second),
    ],
    verb: "Change replication",
    isDestructive: isFewer,
    submit: async (typed) => follow(await request("POST", "balance/replication-factor", { ...change, ...pace(typed) })),
  });
}
