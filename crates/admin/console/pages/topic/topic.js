import * as api from "../../core/api.js";
import { h } from "../../core/dom.js";
import { plural } from "../../core/format.js";
import { href, param } from "../../core/route.js";
import { text } from "../../core/text.js";
import { button, pageHead, tabs, tag } from "../../parts/layout.js";
import { settingsCard } from "../../parts/settings.js";
import { empty, loaded } from "../../parts/states.js";
import { paging } from "../../parts/table.js";
import { recentEvents } from "../../parts/timeline.js";
import { groupTable } from "../group/list.js";
import { manageCard } from "./changes.js";
import { topicState } from "./list.js";
import { FIRST_PAGE, partitionFilter, partitionsTab } from "./partitions.js";
import { produce } from "./produce.js";
import { recordsTab } from "./records.js";

const TABS = [["", "Partitions"], ["records", "Records"], ["groups", "Groups"], ["settings", "Settings"], ["manage", "Manage"]];

/** @param {Api.Topic} topic @param {string} tab */
function body(topic, tab) {
  if (tab === "records") return recordsTab(topic);
  if (tab === "settings") return settingsCard(api.topicPath(topic.name), "topic");
  if (tab === "manage") return manageCard(topic);
  if (tab === "groups") {
    const none = empty("No group reads this topic", "A group appears once it has a member here, or has committed an offset.");
    return loaded(api.groups({ topic: topic.name, lag: "true", ...paging() }), (groups) => groupTable(groups, none));
  }
  return [partitionsTab(topic), recentEvents({ topic: topic.name })];
}

/** @param {string} name */
export function topicPage(name) {
  const tab = param("tab");
  const query = api.topic(name, tab ? FIRST_PAGE : partitionFilter());
  const topic = query.data;
  const content = [
    pageHead({
      title: text(name),
      parent: ["Topics", href(["topics"])],
      badges: topic && [topicState(topic.counts), topic.internal && tag("Internal")],
      about: topic && [`${plural(topic.counts.total, "partition")} · Id `, h("code.bare", null, topic.topic_id)],
      actions: topic && !topic.internal && button("Produce", () => produce(topic), { class: "primary" }),
    }),
    topic && tabs("Topic", TABS.map(([id, label]) => ({ label, href: href(["topics", name], { tab: id }), isCurrent: id === tab }))),
    loaded(query, (it) => h("div.stack", { key: tab }, body(it, tab))),
  ];
  return { title: name, content };
}
