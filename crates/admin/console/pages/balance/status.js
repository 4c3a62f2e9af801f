// How evenly the brokers are loaded, and the way to a plan.

import * as api from "../../core/api.js";
import { h } from "../../core/dom.js";
import { byteRate, bytes, count, millis, percent, plural, sentence, times } from "../../core/format.js";
import { request } from "../../core/http.js";
import { href, param } from "../../core/route.js";
import { prose } from "../../core/text.js";
import { openForm } from "../../parts/dialog.js";
import { field, select } from "../../parts/fields.js";
import { badge, button, card, figures, pageHead, tabs, tag } from "../../parts/layout.js";
import { brokerLink } from "../../parts/links.js";
import { loaded, notice } from "../../parts/states.js";
import { table } from "../../parts/table.js";
import { heavyCard, metered } from "../brokers.js";
import { electPreferred } from "../topic/elections.js";
import { AIM, loadCharts, MEASURES } from "./bars.js";
import { planTab } from "./plan.js";
import { progressTab } from "./progress.js";

const VERDICTS = /** @type {const} */ ({
  balanced: ["good", "Balanced"], unbalanced: ["warn", "Unbalanced"], idle: ["idle", "Idle"], measuring: ["info", "Measuring"],
});
/** @type {Record<string, string>} */
const MODES = { off: "Off", leaders: "Leaders only", all: "Leaders and replicas" };

/** @param {string} mode */
function changeMode(mode) {
  openForm({
    title: () => "Automatic balancing",
    body: () => [
      field("Mode", select({ name: "mode", value: mode }, Object.entries(MODES))),
      h("p.quiet", null, "The controller makes and applies plans by itself, and pauses while the cluster is unhealthy. Moving a leader copies nothing. Moving a replica copies its log."),
    ],
    verb: "Save",
    async submit(typed) {
      await request("PUT", "balance/automatic", { mode: typed.mode });
      return "Saved the mode.";
    },
  });
}

/** @param {Api.BalanceStatus["preferred_election"]} election */
function electionEffect({ effect, partitions, outbound_now, outbound_after }) {
  if (effect === "none") return "Every partition is led by its preferred replica.";
  const verdict = { helps: "help", hurts: "hurt", neutral: "change little" }[effect];
  const load = outbound_now === null ? "" : `: the worst outbound load would go from ${times(outbound_now)} to ${times(outbound_after)} the mean`;
  return `Electing the preferred leaders of ${plural(partitions, "partition")} would ${verdict}${load}.`;
}

/** @param {Api.BalanceStatus} status */
function statusTab({ worst, window_ms, brokers, hottest, largest, preferred_election, notes, automatic }) {
  return [
    notes.map((it) => notice("info", prose(sentence(it)))),
    card({ title: "Load", about: `Averaged over ${millis(window_ms)}.` },
      figures(MEASURES.map(({ label, worst: key }) => ({
        label: `Worst ${label.toLowerCase()}`,
        value: times(worst[key]),
        note: worst[key] === null ? "idle" : "the mean",
        tone: (worst[key] ?? 0) > 1 + AIM && "warn",
      }))),
      loadCharts(brokers.map(({ id, load }) => ({ id, loads: [load] })), [["Now", "now"]])),
    card({ title: "Counts beside loads" }, table({
      label: "Brokers",
      rows: brokers,
      key: (it) => it.id,
      pageRows: 20,
      columns: [
        {
          label: "Broker",
          by: (it) => it.id,
          cell: (it) => h("span.links", null, brokerLink(it.id),
            !it.live && badge("bad", "Down"), it.cordoned && tag("Cordoned"), it.saturated && badge("warn", "Saturated")),
        },
        metered(brokers, "Leaders", (it) => it.leaders, count, "plain"),
        metered(brokers, "Outbound", (it) => it.load.outbound_bytes_per_sec, byteRate),
        { ...metered(brokers, "Replicas", (it) => it.replicas, count, "plain"), class: "minor" },
        { ...metered(brokers, "Disk", (it) => it.load.disk_bytes, bytes), class: "minor" },
        { label: "In a week", class: "number minor", cell: (it) => `${bytes(it.disk_in_a_week_bytes)} of ${bytes(it.disk_capacity_bytes)}` },
        { label: "Busy", class: "number minor", cell: (it) => percent(it.busy) },
      ],
    })),
    h("div.pair", null,
      heavyCard("Hottest partitions", hottest, (it) => it.leader, metered(hottest, "Outbound", (it) => it.outbound_bytes_per_sec, byteRate), "No traffic"),
      heavyCard("Largest partitions", largest, (it) => it.leader, metered(largest, "Size", (it) => it.size_bytes, bytes), "No records")),
    card({ title: "Leaders and automation" }, h("ul.choices", null,
      h("li", null, h("p", null, electionEffect(preferred_election)),
        preferred_election.effect !== "none" && button("Elect preferred leaders", () => electPreferred())),
      h("li", null, h("p", null, "Automatic balancing: ", h("b", null, MODES[automatic.mode]), ". ", automatic.mode !== "off" && prose(sentence(automatic.state))),
        button("Change mode", () => changeMode(automatic.mode))))),
  ];
}

export function balancePage() {
  const query = api.balance();
  const [status, tab] = [query.data, param("tab")];
  const isRunning = status?.plan?.state === "running";
  const link = (/** @type {string} */ id, /** @type {import("../../core/dom.js").Child} */ label) =>
    ({ label, href: href(["balance"], { tab: id }), isCurrent: id === tab });
  const content = [
    pageHead({
      title: "Balance",
      badges: status && badge(VERDICTS[status.verdict][0], VERDICTS[status.verdict][1]),
      about: "By weight, not by count: what each broker really sends, receives and stores.",
      actions: [
        h("a.button", { href: "api/v1/balance/snapshot", download: "snapshot.json" }, "Download snapshot"),
        !tab && h("a.button.primary", { href: href(["balance"], { tab: "plan" }) }, "Make a plan"),
      ],
    }),
    tabs("Balance", [link("", "Status"), link("plan", "Plan"), link("progress", ["Progress", isRunning && tag("Running", "data")])]),
    h("div.stack", { key: tab }, tab === "plan" ? planTab(isRunning) : tab === "progress" ? progressTab() : loaded(query, statusTab)),
  ];
  return { title: "Balance", content };
}
