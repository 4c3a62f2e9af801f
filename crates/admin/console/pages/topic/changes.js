// Creating, growing, trimming and deleting topics.

import { topicPath } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { count, minus, plural, sum } from "../../core/format.js";
import { request } from "../../core/http.js";
import { query } from "../../core/query.js";
import { go, href, search } from "../../core/route.js";
import { text } from "../../core/text.js";
import { openForm } from "../../parts/dialog.js";
import { digits, field, input, invalid, pairs, whole } from "../../parts/fields.js";
import { button, card } from "../../parts/layout.js";
import { notice } from "../../parts/states.js";
import { shortList } from "../../parts/table.js";
import { changeReplication } from "../balance/moves.js";
import { electPreferred } from "./elections.js";

export function createTopic() {
  openForm({
    title: () => "Create a topic",
    body: () => [
      field("Name", input({ name: "name", required: true }), "Letters, digits, dots, underscores and hyphens."),
      h("div.pair", null,
        field("Partitions", digits({ name: "partitions", placeholder: "Default" })),
        field("Replication factor", digits({ name: "factor", placeholder: "Default" }))),
      field("Settings", h("textarea.code", { name: "settings", rows: 3, spellcheck: "false", placeholder: "retention.ms=86400000" }),
        "Kafka's keys, one key=value a line."),
    ],
    verb: "Create",
    async submit(typed) {
      const name = typed.name.trim();
      await request("POST", "topics", {
        name,
        partitions: whole(typed.partitions, "the number of partitions"),
        replication_factor: whole(typed.factor, "the replication factor"),
        configs: Object.fromEntries(pairs(typed.settings, "settings")),
      });
      go(href(["topics", name]));
      return ["Created ", text(name), "."];
    },
  });
}

/** @param {Api.Topic} topic */
function addPartitions({ name, counts }) {
  openForm({
    title: () => ["Add partitions to ", text(name)],
    body: () => [
      field("Partitions in all", digits({ name: "count", required: true }), `It has ${count(counts.total)} now.`),
      notice("warn", "Partitions cannot be removed again. Most keys will map to another partition, so their order is not kept across the change."),
    ],
    verb: "Add partitions",
    async submit(typed) {
      const total = whole(typed.count, "the number of partitions") ?? 0;
      await request("POST", `${topicPath(name)}/partitions`, { count: total });
      return [text(name), ` has ${plural(total, "partition")}.`];
    },
  });
}

/** @param {Api.Topic} topic */
function deleteRecords({ name, counts }) {
  const path = `${topicPath(name)}/delete-records`;
  openForm({
    title: () => ["Delete records of ", text(name)],
    body: () => h("div.pair", null,
      field("Partition", digits({ name: "partition", placeholder: "All" })),
      field("Before offset", digits({ name: "before", placeholder: "The end" }))),
    verb: "Preview",
    async submit(typed) {
      const [only, before] = [whole(typed.partition, "the partition"), whole(typed.before, "the offset") ?? -1];
      const indexes = only === undefined ? Array.from({ length: counts.total }, (_, index) => index) : [only];
      /** @type {Api.RecordsDeleted} */
      const preview = await request("POST", path, { partitions: indexes.map((partition) => ({ partition, before })), dry_run: true });
      requireAll(preview);
      const cuts = preview.partitions.filter((it) => (minus(it.new_start_offset, it.old_start_offset) ?? 0) > 0);
      if (!cuts.length) throw invalid("there are no records before that offset");
      confirmCuts(name, path, cuts);
    },
  });
}

/** @param {Api.RecordsDeleted} outcome */
function requireAll({ partitions }) {
  const failed = partitions.filter((it) => it.error);
  const others = failed.length > 1 ? `, and ${count(failed.length - 1)} more failed` : "";
  if (failed.length) throw invalid(`partition ${failed[0].partition}: ${failed[0].error}${others}`);
}

/** Deletes up to the offsets that were shown, whatever has been produced since. @param {string} name @param {string} path @param {Api.RecordsDeleted["partitions"]} cuts */
function confirmCuts(name, path, cuts) {
  const total = sum(cuts, (it) => minus(it.new_start_offset, it.old_start_offset));
  openForm({
    title: () => `Delete up to ${plural(total, "record")}?`,
    body: () => [
      shortList(["Partition", "Starts at", "Will start at"], cuts, (it) => [it.partition, count(it.old_start_offset), count(it.new_start_offset)]),
      notice("bad", "They are deleted from every replica, whether or not they have been read, and cannot be brought back."),
    ],
    verb: "Delete records",
    isDestructive: true,
    typeToConfirm: name,
    async submit() {
      requireAll(await request("POST", path, { partitions: cuts.map((it) => ({ partition: it.partition, before: it.new_start_offset })) }));
      return `Deleted records from ${plural(cuts.length, "partition")}.`;
    },
  });
}

/** @param {Api.Topic} topic */
function deleteTopic({ name, topic_id, counts }) {
  openForm({
    title: () => ["Delete ", text(name), "?"],
    body() {
      /** @type {Api.TopicOffsets | undefined} */
      const offsets = query(`${topicPath(name)}/offsets`).data;
      /** @type {Api.Groups | undefined} */
      const readers = query(`groups${search({ topic: name, limit: 5 })}`, { slot: "readers" }).data;
      const isCounted = offsets?.partitions.every((it) => it.latest !== null);
      const records = offsets && isCounted ? `up to ${plural(sum(offsets.partitions, (it) => minus(it.latest, it.earliest)), "record")}` : "all their records";
      return [
        notice("bad", `This deletes ${plural(counts.total, "partition")} and ${records} from every broker. It cannot be undone.`),
        !!readers?.total && h("p", null, `${plural(readers.total, "group reads", "groups read")} it: `,
          readers.groups.map((it, at) => [at > 0 && ", ", h("b", null, text(it.group_id))]), readers.total > 5 ? " and more." : "."),
      ];
    },
    verb: "Delete topic",
    isDestructive: true,
    typeToConfirm: name,
    async submit() {
      await request("DELETE", `${topicPath(name)}${search({ topic_id })}`);
      go(href(["topics"]));
      return ["Deleted ", text(name), "."];
    },
  });
}

/** @param {Api.Topic} topic */
export function manageCard(topic) {
  /** @type {(about: string, label: string, action: () => void, kind?: string) => import("../../core/dom.js").Child} */
  const row = (about, label, action, kind) => h("li", null, h("p", null, about), button(label, action, { class: kind }));
  const factor = topic.partitions[0]?.replicas.length ?? 1;
  return card({ title: "Manage" }, h("ul.choices", null,
    row("Copy it to more brokers, or to fewer, while it serves.", "Change replication", () => changeReplication(topic.name, factor)),
    row("Give each partition back to its first replica.", "Elect preferred leaders", () => electPreferred(topic.name)),
    !topic.internal && [
      row("Spread it over more partitions.", "Add partitions", () => addPartitions(topic)),
      row("Move the start of its logs forward.", "Delete records", () => deleteRecords(topic), "risky"),
      row("Remove it, with all its records.", "Delete topic", () => deleteTopic(topic), "risky"),
    ]));
}
