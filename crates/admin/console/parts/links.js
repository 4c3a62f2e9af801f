// Links to the cluster's objects.

import { h } from "../core/dom.js";
import { UNKNOWN } from "../core/format.js";
import { href } from "../core/route.js";
import { name } from "../core/text.js";

/** @import { Child } from "../core/dom.js" */

/** @param {string} topic */
export const topicLink = (topic) => h("a", { href: href(["topics", topic]) }, name(topic));

/** @param {string} topic @param {number} partition */
export function partitionLink(topic, partition) {
  return h("a", { href: href(["topics", topic], { partition }) }, name(topic), h("span.index", null, `-${partition}`));
}

/** @param {string} id */
export const groupLink = (id) => h("a", { href: href(["groups", id]) }, name(id));

/** @param {number | null} id @param {Child} [label] */
export function brokerLink(id, label = `Broker ${id}`) {
  return id === null ? UNKNOWN : h("a.whole", { href: href(["brokers", id]) }, label);
}
