// What stands in for data that is absent, late, old or partial.

import { h } from "../core/dom.js";
import { clock, sentence } from "../core/format.js";
import { refresh } from "../core/query.js";
import { text } from "../core/text.js";
import { icon } from "./icon.js";
import { button } from "./layout.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Query } from "../core/query.js" */
/** @import { Tone } from "./layout.js" */

/** @param {string} title @param {Child} [about] @param {Child} [action] */
export function empty(title, about, action) {
  return h("div.empty", null, icon("logo"), h("strong", null, title), about && h("p", null, about), action);
}

/** @param {Tone} tone @param {...Child} content */
export const notice = (tone, ...content) => h("div.notice", { class: tone }, icon(tone), h("div", null, content));

/** @param {Child} why */
export function refused(why) {
  return h("section.empty.failed", null, icon("lock"), h("strong", null, "Not permitted"), h("p", null, why), button("Try again", refresh));
}

export function skeleton() {
  return h("div.skeleton", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));
}

/**
 * Shows an answer once there is one, and says so while it is older than it should be.
 * @template T
 * @param {Query<T>} query
 * @param {(data: T) => Child} view
 * @returns {Child}
 */
export function loaded({ data, failure, atMs }, view) {
  if (data !== undefined) {
    // A node that does not answer at all is announced once, above the page.
    const stale = failure?.status
      ? notice("warn", h("b", null, `As of ${clock(atMs)}. `), text(sentence(failure.message)))
      : null;
    return h("div.stack", { class: failure && "stale" }, stale, view(data));
  }
  if (!failure) return skeleton();
  if (failure.status === 401) return skeleton();
  if (failure.status === 403) return refused(text(sentence(failure.message)));
  const isMissing = failure.status === 404;
  return h("section.empty.failed", null,
    icon(isMissing ? "search" : "warn"),
    h("strong", null, isMissing ? "Not found" : "Not available"),
    h("p", null, text(sentence(failure.message))),
    !isMissing && button("Try again", refresh));
}

/** Names the nodes that an answer lacks. @param {Api.Unreachable[]} nodes */
export function partial(nodes) {
  if (!nodes.length) return null;
  return notice("warn", h("b", null, "Some figures are missing. "), nodes.map(({ node_id, reason }) =>
    [node_id === null ? "The quorum" : `Node ${node_id}`, " could not be asked: ", text(reason), ". "]));
}
