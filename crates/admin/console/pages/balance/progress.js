// The plan that runs, or the last that ran: how far it is, and what was predicted beside what is measured.

import * as api from "../../core/api.js";
import { h } from "../../core/dom.js";
import { byteRate, bytes, clock, count, micros, millis, plural, seconds, sentence } from "../../core/format.js";
import { request } from "../../core/http.js";
import { href } from "../../core/route.js";
import { plain, prose } from "../../core/text.js";
import { openForm } from "../../parts/dialog.js";
import { icon } from "../../parts/icon.js";
import { badge, button, card, figures, quiet } from "../../parts/layout.js";
import { partitionLink } from "../../parts/links.js";
import { empty, loaded, notice } from "../../parts/states.js";
import { table } from "../../parts/table.js";
import { loadCharts } from "./bars.js";
import { replicaChange } from "./moves.js";

/** @typedef {Api.PlanProgress} Plan */

const STATES = /** @type {const} */ ({
  running: ["info", "Running"], finished: ["good", "Finished"], cancelled: ["idle", "Cancelled"],
  waiting: ["idle", "Waiting"], done: ["good", "Done"], skipped: ["warn", "Skipped"],
});

/** @param {keyof typeof STATES} state */
const stateBadge = (state) => badge(STATES[state][0], STATES[state][1]);

/** @param {Plan} plan */
function cancel({ counts }) {
  openForm({
    title: () => "Cancel the plan?",
    body: () => notice("warn",
      `${plural(counts.running, "running move")} will be undone, with what has been copied so far, and ${count(counts.waiting)} will not start. Finished moves stay.`),
    verb: "Cancel the plan",
    dismiss: "Let it run",
    isDestructive: true,
    async submit() {
      await request("POST", "balance/cancel", {});
      return "Cancelled the plan.";
    },
  });
}

/** @param {Plan} plan */
function progressCard(plan) {
  const { counts, bytes_total, bytes_copied, started_at_ms, ended_at_ms, state } = plan;
  const subject = plain(plan.subject ?? "");
  const title = {
    balance: "Balancing", automatic: "Automatic balancing",
    decommission: `Decommissioning broker ${subject}`, replication_factor: `Changing the replication of ${subject}`,
  }[plan.purpose] ?? "Moving replicas";
  const share = state === "finished" ? 1 : bytes_total ? bytes_copied / bytes_total : (counts.done + counts.skipped) / counts.total;
  const done = Math.floor(Math.min(share || 0, 1) * 100);
  /** @param {string} was @param {string | undefined} is */
  const change = (was, is) => (is ? h("span.change", null, quiet(was), icon("arrow"), is) : was);
  const throttle = plan.bytes_per_second ? `at most ${byteRate(plan.bytes_per_second)} a broker` : "no throttle";
  const note = plan.after ? "before and after" : "before";
  return card({
    title,
    about: `Began at ${clock(started_at_ms)}${ended_at_ms === null ? "" : `, and took ${millis(ended_at_ms - started_at_ms)}`}.`,
    tools: [stateBadge(state), state === "running" && button("Cancel", () => cancel(plan), { class: "risky" })],
  },
  h("div.progress", { class: state, role: "progressbar", "aria-label": title, "aria-valuenow": done }, h("i", { style: { width: `${done}%` } })),
  figures([
    { label: "Moves done", value: `${count(counts.done)} of ${count(counts.total)}`, note: counts.skipped > 0 && `${count(counts.skipped)} skipped` },
    { label: "Copied", value: bytes(bytes_copied), note: `of ${bytes(bytes_total)}` },
    ...(state === "running" ? [{ label: "Time left", value: seconds(plan.seconds_left), note: throttle }] : []),
    { label: "Produce p99", value: change(micros(plan.before.produce_p99_micros), plan.after ? micros(plan.after.produce_p99_micros) : undefined), note },
    { label: "Consumer lag", value: change(count(plan.before.consumer_lag), plan.after ? count(plan.after.consumer_lag) : undefined), note },
  ]));
}

/** @param {Plan} plan */
function planView(plan) {
  const { counts, moves } = plan;
  const about = plan.settled ? "Measured over a whole window since the plan ended." : "The measured load is an average, and still includes time before the plan's end.";
  return [
    counts.not_gaining > 0 && notice("warn", h("b", null, `${plural(counts.not_gaining, "move is", "moves are")} not gaining. `),
      "At this rate the plan never ends. If the throttle is what holds it back, cancel it and apply it with a higher one."),
    progressCard(plan),
    card({ title: "Predicted beside measured", about }, loadCharts(
      plan.brokers.map((it) => ({ id: it.id, loads: [it.before, it.predicted, it.measured] })),
      [["Before", "before"], ["Predicted", "predicted"], ["Measured", "now"]])),
    card({ title: "Moves", about: counts.total > moves.length && `${count(moves.length)} of ${count(counts.total)}, the running ones first.` }, table({
      label: "Moves",
      rows: moves,
      pageRows: 25,
      key: (it) => `${it.topic} ${it.partition}`,
      none: empty("No moves"),
      columns: [
        { label: "Partition", class: "wide", cell: (it) => [partitionLink(it.topic, it.partition), it.note && h("small", null, prose(sentence(it.note)))] },
        { label: "State", cell: (it) => (it.not_gaining ? badge("warn", "Not gaining") : stateBadge(it.state)) },
        { label: "Replicas", class: "minor", cell: (it) => replicaChange(it.from, it.to) },
        { label: "Copies", class: "number minor", cell: (it) => (it.bytes ? bytes(it.bytes) : quiet("Nothing")) },
        { label: "Behind", class: "number", cell: (it) => bytes(it.behind_bytes) },
        { label: "Gaining", class: "number minor", cell: (it) => byteRate(it.gain_bytes_per_sec) },
      ],
    })),
  ];
}

export function progressTab() {
  const start = h("a.button", { href: href(["balance"], { tab: "plan" }) }, "Make a plan");
  return loaded(api.progress(), ({ plan }) => (plan ? planView(plan) : h("div.card", null, empty("No plan has been applied", null, start))));
}
