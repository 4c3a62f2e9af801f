// The metadata quorum: who leads, who votes, and how far each node has followed the log.

import * as api from "../core/api.js";
import { h } from "../core/dom.js";
import { ago, count, millis, perSecond, plural, UNKNOWN } from "../core/format.js";
import { byNodeClock, request } from "../core/http.js";
import { text } from "../core/text.js";
import { chart, recent, spanChoice } from "../parts/chart.js";
import { openForm } from "../parts/dialog.js";
import { digits, field, input, whole } from "../parts/fields.js";
import { icon } from "../parts/icon.js";
import { badge, button, card, figures, pageHead } from "../parts/layout.js";
import { brokerLink } from "../parts/links.js";
import { empty, loaded, notice } from "../parts/states.js";
import { table } from "../parts/table.js";
import { recentEvents } from "../parts/timeline.js";
import { troubleList, verdictBadge } from "../parts/trouble.js";

/** @import { Column } from "../parts/table.js" */

function addVoter() {
  openForm({
    title: () => "Add a voter",
    body: () => [
      h("p.quiet", null, "Format and start the controller first. It gets a vote once it has caught up with the metadata log."),
      field("Node id", digits({ name: "id", required: true })),
      field("Controller listener", input({ name: "address", placeholder: "host:port" }), "Needed unless the quorum knows the address already."),
    ],
    verb: "Add voter",
    async submit({ id, address }) {
      const node_id = whole(id, "the node id");
      await request("POST", "quorum/voters", { node_id, address: address.trim() || undefined });
      return `Controller ${node_id} is a voter.`;
    },
  });
}

/** @param {number} id @param {number} voters */
function removeVoter(id, voters) {
  const left = voters - 1;
  const spare = left - (Math.floor(left / 2) + 1);
  openForm({
    title: () => `Remove voter ${id}`,
    body: () => notice("warn", `${plural(left, "voter")} will remain. `,
      spare > 0 ? `The quorum will survive the loss of ${spare}.` : "Any further failure will stop the quorum."),
    verb: "Remove voter",
    isDestructive: true,
    async submit() {
      await request("DELETE", `quorum/voters/${id}`);
      return `Controller ${id} no longer votes.`;
    },
  });
}

/** @type {Column<Api.QuorumMember>[]} */
const PROGRESS = [
  { label: "Offset", class: "number minor", cell: (it) => count(it.offset) },
  { label: "Lag", class: "number", hint: "Committed entries that it lacks", cell: (it) => count(it.lag) },
  { label: "Last heard", class: "number minor", cell: (it) => ago(it.last_contact_at_ms, byNodeClock(api.quorum().atMs ?? 0)) },
];

/** @param {number} id @param {Api.ControlPlane | undefined} health */
function voterState(id, health) {
  const voter = health?.voters.find((it) => it.node_id === id);
  if (!voter) return UNKNOWN;
  if (!voter.reachable) return badge("bad", "No answer");
  if (health?.leader_id === null) return badge("warn", "Waiting for a majority");
  if (health?.leader_id === id) return badge("good", "Active");
  return voter.caught_up === false ? badge("warn", "Catching up") : badge("good", "Standby");
}

/** @param {Api.Quorum} quorum @param {Api.ControlPlane | undefined} health */
function members({ leader_id, term, committed_offset, voters, observers }, health) {
  const remove = (/** @type {number} */ id) =>
    button("Remove", () => removeVoter(id, voters.length), { class: "small", "aria-label": `Remove voter ${id}` });
  return [
    h("div.card", null, figures([
      { label: "Active controller", value: leader_id },
      { label: "Term", value: count(term) },
      { label: "Committed offset", value: count(committed_offset) },
      { label: "Can lose", value: typeof health?.can_lose === "number" ? plural(health.can_lose, "voter") : UNKNOWN },
    ])),
    card({ title: "Voters", about: "A majority of them commits each decision." }, table({
      label: "Voters",
      id: "voters",
      rows: voters,
      key: (it) => it.node_id,
      columns: [
        { label: "Node", cell: (it) => h("b.whole", null, `Controller ${it.node_id}`) },
        { label: "State", cell: (it) => voterState(it.node_id, health) },
        { label: "Address", class: "wide minor", cell: (it) => (it.address ? text(it.address) : UNKNOWN) },
        ...PROGRESS,
        voters.length > 1 && { label: "Change", class: "number", cell: (it) => remove(it.node_id) },
      ],
    })),
    card({ title: "Observers", about: "Brokers follow the metadata log, and have no vote." }, table({
      label: "Observers",
      rows: observers,
      key: (it) => it.node_id,
      pageRows: 15,
      none: empty("No observers"),
      columns: [{ label: "Node", class: "wide", cell: (it) => brokerLink(it.node_id) }, ...PROGRESS],
    })),
  ];
}

/** Without a leader, only what this node finds by dialling the voters is known. @param {Api.ControlPlane} health */
function leaderless(health) {
  const needed = Math.floor(health.voters.length / 2) + 1;
  return card({ title: "Voters", about: `${needed} of ${health.voters.length} must be up to elect a leader.` }, table({
    label: "Voters",
    rows: health.voters,
    key: (it) => it.node_id,
    columns: [
      { label: "Node", cell: (it) => h("b.whole", null, `Controller ${it.node_id}`) },
      { label: "State", class: "wide", cell: (it) => voterState(it.node_id, health) },
    ],
  }));
}

export function quorumPage() {
  const { data } = api.problems();
  const health = data?.health.control_plane;
  const troubles = data?.problems.filter((it) => it.plane === "control") ?? [];
  const series = recent();
  const content = h("div.stack.control", null,
    pageHead({
      title: "Quorum",
      badges: health && verdictBadge(health.verdict),
      about: "The controllers that decide the cluster's metadata. Records never pass through them.",
      actions: button([icon("plus"), "Add voter"], addVoter),
    }),
    troubles.length > 0 && card({ title: "Problems" }, troubleList(troubles)),
    health?.leader_id === null ? leaderless(health) : loaded(api.quorum(), (quorum) => members(quorum, health)),
    card({ title: "Decisions", tools: spanChoice() }, h("div.charts", null,
      chart("Metadata commits", series("metadata_commits_per_sec"), perSecond),
      chart("Commit latency, p99", series("metadata_commit_p99_ms"), millis))),
    recentEvents({ kind: "quorum" }));
  return { title: "Quorum", content };
}
