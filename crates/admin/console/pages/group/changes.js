// Resetting a group's offsets, and deleting it.

import { groupPath } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { count, plural, sum } from "../../core/format.js";
import { request } from "../../core/http.js";
import { go, href } from "../../core/route.js";
import { name, prose, text } from "../../core/text.js";
import { openForm } from "../../parts/dialog.js";
import { digits, field, input, invalid, select, whole } from "../../parts/fields.js";
import { notice } from "../../parts/states.js";
import { shortList } from "../../parts/table.js";

/** @param {Api.Group} group */
function stillRead({ members }) {
  return members.length > 0 && notice("warn", `It has ${plural(members.length, "member")}. Stop its consumers first.`);
}

/** @param {Record<string, string>} typed */
function destination({ to, offset, time }) {
  if (to === "offset") return { offset: whole(offset, "the offset") };
  return to === "time" ? { time_ms: new Date(time).getTime() } : to;
}

/** @param {Api.Group} group */
export function resetOffsets(group) {
  const path = groupPath(group.group_id, "/reset");
  openForm({
    title: () => ["Reset offsets of ", name(group.group_id)],
    body: ({ to }) => [
      stillRead(group),
      h("div.pair", null,
        field("Move to", select({ name: "to" }, [["earliest", "The oldest record"], ["latest", "The end"], ["offset", "An offset"], ["time", "A time"]])),
        to === "offset" && field("Offset", digits({ name: "offset", required: true })),
        to === "time" && field("Local time", input({ name: "time", type: "datetime-local", step: 1, required: true }))),
      h("div.pair", null,
        field("Topic", input({ name: "topic", placeholder: "All with a commit", list: "group-topics" })),
        field("Partitions", input({ name: "partitions", placeholder: "All, or such as 0, 2" }))),
      h("datalist", { id: "group-topics" }, [...new Set(group.partitions.map((it) => it.topic))].map((value) => h("option", { value }))),
    ],
    verb: "Preview",
    async submit(typed) {
      const topic = typed.topic.trim();
      const indexes = typed.partitions.split(/[\s,]+/).filter(Boolean).map((it) => whole(it, "each partition"));
      if (indexes.length && !topic) throw invalid("partitions need a topic");
      const reset = { to: destination(typed), topics: topic ? [{ topic, partitions: indexes.length ? indexes : undefined }] : undefined };
      confirmReset(path, reset, await request("POST", path, { ...reset, dry_run: true }));
    },
  });
}

/** @param {string} path @param {{ to: unknown }} reset @param {Api.OffsetsReset} preview */
function confirmReset(path, reset, { group_id, partitions }) {
  const [skipped, again] = [sum(partitions, (it) => it.skipped), sum(partitions, (it) => it.read_again)];
  openForm({
    title: () => ["Reset offsets of ", name(group_id), "?"],
    body: () => [
      shortList(["Partition", "Now", "After"], partitions, (it) =>
        [[text(`${it.topic}-${it.partition}`), it.note && h("small", null, prose(it.note))], count(it.old_offset), count(it.new_offset)]),
      notice(skipped ? "bad" : "warn",
        `${plural(skipped, "record")} will be skipped, and ${count(again)} read again.`,
        reset.to === "latest" && " Whatever arrives before you confirm is skipped too."),
    ],
    verb: "Reset offsets",
    isDestructive: true,
    async submit() {
      /** @type {Api.OffsetsReset} */
      const done = await request("POST", path, reset);
      return `Reset the offsets of ${plural(done.partitions.length, "partition")}.`;
    },
  });
}

/** @param {Api.Group} group */
export function deleteGroup(group) {
  openForm({
    title: () => ["Delete ", name(group.group_id), "?"],
    body: () => stillRead(group) || notice("bad",
      `This deletes its committed offsets in ${plural(group.total, "partition")}. A consumer that joins it later starts where its auto.offset.reset says.`),
    verb: "Delete group",
    isDestructive: true,
    async submit() {
      await request("DELETE", groupPath(group.group_id));
      go(href(["groups"]));
      return ["Deleted ", name(group.group_id), "."];
    },
  });
}
