import * as api from "../../core/api.js";
import { h } from "../../core/dom.js";
import { count, plural, seconds, UNKNOWN } from "../../core/format.js";
import { param } from "../../core/route.js";
import { filterBox } from "../../parts/fields.js";
import { badge, pageHead, quiet } from "../../parts/layout.js";
import { groupLink, topicLink } from "../../parts/links.js";
import { empty, loaded, notice, partial } from "../../parts/states.js";
import { paging, table } from "../../parts/table.js";

/** @type {Record<Api.Progress, [import("../../parts/layout.js").Tone, string, string]>} */
export const PROGRESS = {
  "no-commit": ["idle", "No commit", "It has a member, and nothing is committed yet."],
  "caught-up": ["good", "Caught up", "Every record is committed as read."],
  "keeping-up": ["good", "Keeping up", "No unread record is older than 15 s."],
  "catching-up": ["info", "Catching up", "The commits move faster than records arrive."],
  rebalancing: ["info", "Rebalancing", "Partitions have no member while the group rebalances."],
  unknown: ["idle", "Unknown", "A log could not be measured."],
  behind: ["warn", "Behind", "Records wait, and too little is known to say why."],
  "held-up": ["warn", "Held up", "Readers of committed records wait for an open transaction."],
  slow: ["warn", "Slow", "The commits move, but no faster than records arrive."],
  "not-committing": ["warn", "Not committing", "A member fetches, but its commit has not moved for 15 s."],
  stuck: ["bad", "Stuck", "A member has neither fetched nor moved its commit for 15 s."],
  gone: ["idle", "No member", "Nobody reads for this group."],
};

/** @param {Api.Progress | null} progress */
export const progressBadge = (progress) => (progress ? badge(...PROGRESS[progress]) : UNKNOWN);

/** @param {string[] | null} topics */
function topicLinks(topics) {
  return topics && h("span.links", null, topics.slice(0, 2).map(topicLink), topics.length > 2 && quiet(`+${topics.length - 2}`));
}

/** @param {Api.Groups} answer @param {import("../../core/dom.js").Child} none */
export function groupTable({ groups, total, offline_partitions, unreachable }, none) {
  return [
    partial(unreachable),
    offline_partitions > 0 && notice("warn", h("b", null, "Some groups may be missing. "),
      `${plural(offline_partitions, "partition of __consumer_offsets has", "partitions of __consumer_offsets have")} no leader.`),
    h("div.card", null, table({
      label: "Groups",
      rows: groups,
      total,
      none,
      key: (it) => it.group_id,
      columns: [
        { label: "Group", sort: "id", class: "wide", cell: (it) => groupLink(it.group_id) },
        { label: "Progress", cell: (it) => progressBadge(it.status) },
        { label: "State", class: "minor", cell: (it) => it.state },
        { label: "Topics", class: "minor value", cell: (it) => topicLinks(it.topics) },
        { label: "Members", sort: "members", class: "number minor", cell: (it) => count(it.member_count) },
        { label: "Lag", sort: "lag", class: "number", hint: "In records", cell: (it) => count(it.lag) },
        { label: "Oldest unread", class: "number minor", cell: (it) => seconds(it.lag_seconds) },
      ],
    })),
  ];
}

export function groupsPage() {
  const none = param("q") ? undefined : empty("No groups yet", "A group appears when a consumer joins it, or commits an offset.");
  const content = [
    pageHead({ title: "Groups" }),
    h("div.toolbar", null, filterBox("Filter groups")),
    loaded(api.groups({ filter: param("q").trim(), lag: "true", ...paging() }), (groups) => groupTable(groups, none)),
  ];
  return { title: "Groups", content };
}
