// Verdicts, and problems with their evidence and their remedy.

import { h } from "../core/dom.js";
import { capital, sentence } from "../core/format.js";
import { href } from "../core/route.js";
import { prose, text } from "../core/text.js";
import { icon } from "./icon.js";
import { badge, tag } from "./layout.js";
import { brokerLink, groupLink, partitionLink } from "./links.js";

/** @import { Tone } from "./layout.js" */

/** @type {Record<Api.Verdict, Tone>} */
export const TONES = { healthy: "good", degraded: "warn", down: "bad", unknown: "idle" };

/** @param {Api.Verdict} verdict */
export const verdictBadge = (verdict) => badge(TONES[verdict], capital(verdict));

const PLANES = { control: "Control plane", data: "Data plane", consumer: "Consumers" };

/** @param {Api.Evidence} evidence */
function evidenceLink({ kind, node_id, topic, partition, group_id }) {
  if (kind === "group") return groupLink(group_id ?? "");
  if (kind === "partition") return partitionLink(topic ?? "", partition ?? 0);
  if (kind === "broker") return brokerLink(node_id);
  return h("a", { href: href(["quorum"]) }, node_id === null ? "The quorum" : `Controller ${node_id}`);
}

/** @param {Api.Trouble[]} troubles */
export function troubleList(troubles) {
  return h("ul.troubles", null, troubles.map(({ id, plane, severity, summary, evidence, remedy }) => {
    const tone = severity === "critical" ? "bad" : "warn";
    return h("li", { class: tone },
      h("span.sign", { role: "img", "aria-label": capital(severity) }, icon(tone)),
      h("div", null,
        h("h3", null, text(capital(sentence(summary)))),
        h("p", null, prose(sentence(remedy.advice))),
        h("p.links", null,
          evidence.map(evidenceLink),
          h("a.remedy", { href: href(["runbooks", id]) }, "Runbook", icon("arrow")),
          remedy.command && h("code.command", null, text(remedy.command)))),
      tag(PLANES[plane], plane));
  }));
}
