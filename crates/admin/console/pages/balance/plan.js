// A plan that has not been applied: every broker before and after, what it costs, and the reason for each move.

import * as api from "../../core/api.js";
import { h } from "../../core/dom.js";
import { byteRate, bytes, clock, count, plural, seconds, sentence, times } from "../../core/format.js";
import { request } from "../../core/http.js";
import { refresh } from "../../core/query.js";
import { param } from "../../core/route.js";
import { prose } from "../../core/text.js";
import { openForm } from "../../parts/dialog.js";
import { choice } from "../../parts/fields.js";
import { icon } from "../../parts/icon.js";
import { button, card, figures, quiet } from "../../parts/layout.js";
import { partitionLink } from "../../parts/links.js";
import { empty, loaded, notice } from "../../parts/states.js";
import { table } from "../../parts/table.js";
import { loadCharts, MEASURES } from "./bars.js";
import { cost, follow, pace, paceFields, replicaChange } from "./moves.js";

/** Applies the moves that are shown, and no others. @param {Api.Proposal} proposal */
function apply(proposal) {
  openForm({
    title: () => `Apply ${plural(proposal.partitions.length, "move")}?`,
    body: () => [
      h("p", null, cost(proposal), " The controller carries the plan out, so you can close this page."),
      proposal.replica_moves > 0 && paceFields(proposal.bytes_per_second),
    ],
    verb: "Apply plan",
    submit: async (typed) => follow(await request("POST", "balance/apply", { ...pace(typed), partitions: proposal.partitions })),
  });
}

/** @param {Api.Proposal} proposal @param {boolean} isRunning */
function proposalView(proposal, isRunning) {
  const { partitions, summary, before, after, brokers } = proposal;
  const notes = proposal.notes.map((it) => notice("info", prose(sentence(it))));
  if (!partitions.length) return [notes, h("div.card", null, empty("Nothing to move", prose(sentence(summary))))];
  const tools = button("Apply", () => apply(proposal), { class: "primary", isOff: isRunning });
  return [
    notes,
    card({ title: "Before and after", about: prose(sentence(summary)), tools },
      figures([
        ...MEASURES.map(({ label, worst }) => ({
          label: `Worst ${label.toLowerCase()}`,
          value: before[worst] === null ? quiet("Idle") : h("span.change", null, quiet(times(before[worst])), icon("arrow"), times(after[worst])),
        })),
        { label: "Moves", value: count(partitions.length), note: `${plural(proposal.leader_moves, "leader")}, ${plural(proposal.replica_moves, "replica")}` },
        {
          label: "To copy",
          value: bytes(proposal.bytes_to_copy),
          note: proposal.bytes_to_copy > 0 && !!proposal.bytes_per_second && `${seconds(proposal.seconds)} at ${byteRate(proposal.bytes_per_second)}`,
        },
      ]),
      loadCharts(brokers.map((it) => ({ id: it.id, loads: [it.before, it.after] })), [["Before", "before"], ["After", "now"]])),
    card({ title: "Moves", about: "In the order in which they start. The first replica leads." }, table({
      label: "Moves",
      rows: partitions,
      pageRows: 25,
      key: (it) => `${it.topic} ${it.partition}`,
      columns: [
        { label: "Partition", class: "value", cell: (it) => partitionLink(it.topic, it.partition) },
        { label: "Replicas", cell: (it) => replicaChange(it.from, it.replicas) },
        { label: "Copies", class: "number", cell: (it) => (it.bytes ? bytes(it.bytes) : quiet("Nothing")) },
        { label: "Reason", class: "wide minor", cell: (it) => prose(sentence(it.reason)) },
      ],
    })),
  ];
}

/** @param {boolean} isRunning */
export function planTab(isRunning) {
  const query = api.plan({ leaders_only: param("move") === "leaders" ? "true" : "" });
  return [
    h("div.toolbar", null,
      choice("What may move", "move", [["", "Leaders and replicas"], ["leaders", "Leaders only"]]),
      button("Plan again", refresh),
      query.atMs && quiet(`Planned at ${clock(query.atMs)}. Nothing changes until you apply it.`)),
    isRunning && notice("info", "A plan is running. Another can be applied once it has ended."),
    loaded(query, (it) => proposalView(it, isRunning)),
  ];
}
