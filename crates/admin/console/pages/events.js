// The cluster's timeline, merged from every node that answers.

import * as api from "../core/api.js";
import { h } from "../core/dom.js";
import { here, param, route, setParams } from "../core/route.js";
import { name, plain } from "../core/text.js";
import { choice, menu } from "../parts/fields.js";
import { icon } from "../parts/icon.js";
import { button, pageHead } from "../parts/layout.js";
import { empty, loaded, partial } from "../parts/states.js";
import { kindName, timeline } from "../parts/timeline.js";

const KINDS = ["quorum", "broker", "election", "isr", "topic", "config", "reassignment", "rebalance", "disk", "access"];
const SUBJECTS = ["node", "topic", "partition", "group"];

export function eventsPage() {
  const subjects = SUBJECTS.filter((it) => route().params.has(it));
  const filter = Object.fromEntries([...SUBJECTS, "kind", "severity", "since"].map((it) => [it, param(it)]));
  const isFiltered = Object.values(filter).some(Boolean);
  /** @param {string} subject */
  const chip = (subject) => button([`${subject} `, h("b", null, name(param(subject))), icon("close")],
    () => setParams({ [subject]: null, page: null }),
    { class: "chip", "aria-label": `Remove the filter ${subject} ${plain(param(subject))}` });
  const content = [
    pageHead({ title: "Events", about: "What happened and why, newest first. Each node keeps its own, through restarts and quorum loss." }),
    h("div.toolbar", null,
      choice("Severity", "severity", [["", "All"], ["warning", "Warnings"], ["error", "Errors"]]),
      menu("Kind", "kind", [["", "Every kind"], ...KINDS.map((it) => /** @type {[string, string]} */ ([it, kindName(it)]))]),
      menu("Since", "since", [["", "Any time"], ["15m", "Last 15 minutes"], ["1h", "Last hour"], ["24h", "Last day"], ["7d", "Last week"]]),
      subjects.map(chip)),
    loaded(api.events({ ...filter, before: param("page"), limit: 50 }), ({ events, next, unreachable }) => [
      partial(unreachable),
      h("div.card", null,
        events.length ? timeline(events) : empty("No events", isFiltered && "None matches this filter."),
        (next || param("page")) && h("nav.pager", { "aria-label": "Pages of events" },
          param("page") && h("a.button", { href: here({ page: null }) }, "Newest"),
          next && h("a.button", { href: here({ page: next }), onclick: () => scrollTo(0, 0) }, "Older", icon("right")))),
    ]),
  ];
  return { title: "Events", content };
}
