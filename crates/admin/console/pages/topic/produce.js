import { topicPath } from "../../core/api.js";
import { fromHex, toBase64 } from "../../core/bytes.js";
import { h } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { request } from "../../core/http.js";
import { href } from "../../core/route.js";
import { text } from "../../core/text.js";
import { openForm } from "../../parts/dialog.js";
import { digits, field, input, invalid, pairs, select, whole } from "../../parts/fields.js";

/** JSON is only checked, and sent as it was typed. @param {string} typed @param {string} format */
function valueOf(typed, format) {
  if (format === "null") return null;
  if (format === "hex") {
    const data = fromHex(typed);
    if (!data) throw invalid("the value is not pairs of hex digits");
    return { base64: toBase64(data) };
  }
  try {
    if (format === "json") JSON.parse(typed);
  } catch (error) {
    throw invalid(`the value is not JSON: ${/** @type {Error} */ (error).message}`);
  }
  return typed;
}

/** @param {Api.Topic} topic */
export function produce({ name, counts }) {
  openForm({
    title: () => ["Produce to ", text(name)],
    body: ({ format }) => [
      field("Key", input({ name: "key", class: "code", placeholder: "None" })),
      field("Value", h("textarea.code", { name: "value", rows: 6, spellcheck: "false", disabled: format === "null" })),
      h("div.pair", null,
        field("Format", select({ name: "format" }, [["text", "Text"], ["json", "JSON"], ["hex", "Hex"], ["null", "Null (a tombstone)"]])),
        field("Partition", digits({ name: "partition", placeholder: counts.total > 1 ? "By key" : "0" }))),
      field("Headers", h("textarea.code", { name: "headers", rows: 2, spellcheck: "false", placeholder: "key=value, one a line" })),
    ],
    verb: "Produce",
    async submit(typed) {
      const record = {
        key: typed.key || null,
        value: valueOf(typed.value, typed.format),
        headers: pairs(typed.headers, "headers").map(([key, value]) => ({ key, value })),
        partition: whole(typed.partition, "the partition"),
      };
      /** @type {Api.Produced} */
      const { records: [{ partition, offset }] } = await request("POST", `${topicPath(name)}/records`, { records: [record] });
      const there = href(["topics", name], { tab: "records", partition, from: offset });
      return ["Acknowledged at ", h("a", { href: there }, `offset ${count(offset)} of partition ${partition}`), "."];
    },
  });
}
