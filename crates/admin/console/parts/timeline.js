// Events, newest first, each with its cause.

import * as api from "../core/api.js";
import { h } from "../core/dom.js";
import { capital, clock, count, day, sentence, utc } from "../core/format.js";
import { href } from "../core/route.js";
import { text } from "../core/text.js";
import { icon } from "./icon.js";
import { card, quiet, tag } from "./layout.js";
import { groupLink, partitionLink, topicLink } from "./links.js";
import { empty, loaded } from "./states.js";

/** @import { Params } from "../core/route.js" */

/** @type {Record<string, import("./layout.js").Tone>} */
const TONES = { info: "info", warning: "warn", error: "bad" };
const MAX_TOPICS = 3;

/** @param {string} kind */
export const kindName = (kind) => (kind === "isr" ? "ISR" : capital(kind));

/** @param {Api.EventReport} event */
function subjects({ topics, topic_count, partition, group }) {
  const named = topics.slice(0, MAX_TOPICS);
  return [
    named.map((topic) => (partition === null ? topicLink(topic) : partitionLink(topic, partition))),
    topic_count > named.length && quiet(`and ${count(topic_count - named.length)} more`),
    group !== null && groupLink(group),
  ];
}

/** @param {Api.EventReport[]} events */
export function timeline(events) {
  const today = day(Date.now());
  return h("ol.timeline", null, events.map((event) => {
    const tone = TONES[event.severity] ?? "info";
    return h("li", { key: event.id, class: tone },
      h("time", { datetime: utc(event.at_ms), title: utc(event.at_ms) },
        day(event.at_ms) !== today && h("small", null, day(event.at_ms)), clock(event.at_ms)),
      h("span.sign", { role: "img", "aria-label": capital(event.severity) }, icon(tone)),
      h("div", null,
        h("p", null, text(sentence(event.what))),
        event.cause && h("p.quiet", null, "Cause: ", text(event.cause))),
      h("span.links", null, subjects(event), tag(kindName(event.kind))));
  }));
}

/** The latest few that match, and a link to the rest. @param {Params} filter */
export function recentEvents(filter) {
  const tools = h("a.more", { href: href(["events"], filter) }, "All events", icon("arrow"));
  return card({ title: "Recent events", tools }, loaded(api.events({ ...filter, limit: 6 }), ({ events }) =>
    events.length ? timeline(events) : empty("No events yet")));
}
