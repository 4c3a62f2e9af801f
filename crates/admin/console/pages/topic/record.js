// Records as rows that unfold.

import { fromBase64, hexDump, jsonTokens, toHex, toText } from "../../core/bytes.js";
import { h, redraw } from "../../core/dom.js";
import { bytes, count, instant, utc } from "../../core/format.js";
import { whileShown } from "../../core/query.js";
import { here, param } from "../../core/route.js";
import { name, text } from "../../core/text.js";
import { icon } from "../../parts/icon.js";
import { quiet, tag } from "../../parts/layout.js";
import { table } from "../../parts/table.js";

/** @import { Child } from "../../core/dom.js" */

/** As much as a row can show, in base64 characters. */
const PREVIEW_LENGTH = 320;
/** Longer JSON is laid out without colour. */
const MAX_COLOURED_TOKENS = 4000;
const MAX_HEADERS = 100;

/** The console asks for base64, and gets it for all but a header's name. @param {Api.Data | null} field */
const encoded = (field) => /** @type {{ base64: string } | null} */ (field)?.base64 ?? null;

/** Null for bytes that are not text. @param {Uint8Array} data @param {boolean} isCut A cut may split a character. */
function decoded(data, isCut) {
  for (let spare = 0; spare <= (isCut ? 3 : 0); spare++) {
    const words = toText(data.subarray(0, data.length - spare));
    if (words !== null) return words;
  }
  return null;
}

/** @param {Api.Data | null} field @param {string} format */
function preview(field, format) {
  const base64 = encoded(field);
  if (!base64) return h("span.absent", null, base64 === null ? "null" : "empty");
  const data = fromBase64(base64.slice(0, PREVIEW_LENGTH));
  const words = format === "hex" ? null : decoded(data, base64.length > PREVIEW_LENGTH);
  return words === null ? [format !== "hex" && [tag("Binary"), " "], toHex(data.subarray(0, 64))] : text(words);
}

/** @param {string} label @param {Api.Data | null} field @param {number | null} size */
function whole(label, field, size) {
  const base64 = encoded(field);
  if (!base64) return h("div", null, h("h2", null, label, " ", quiet(base64 === null ? "null" : "empty")));
  const [data, format] = [fromBase64(base64), param("format")];
  const isCut = data.length < (size ?? 0);
  const words = format === "hex" ? null : decoded(data, isCut);
  const tokens = format === "json" && words !== null ? jsonTokens(words) : null;
  const notes = [
    isCut ? `the first ${bytes(data.length)} of ${bytes(size)}` : bytes(data.length),
    format !== "hex" && words === null && "not UTF-8",
    format === "json" && words !== null && !tokens && "not JSON",
  ];
  const content = words === null ? hexDump(data)
    : !tokens ? text(words, { lines: true })
      : tokens.length > MAX_COLOURED_TOKENS ? text(tokens.map((it) => it.text).join(""), { lines: true })
        : tokens.map((it) => (it.kind === "layout" ? it.text : h("span", { class: `json-${it.kind}` }, text(it.text))));
  return h("div", null,
    h("h2", null, label, " ", quiet(notes.filter(Boolean).join(" · "))),
    h("pre", { class: words === null && "hex", tabindex: 0, role: "group", "aria-label": label }, content));
}

/** @param {Api.StoredRecord} record */
function unfolded({ partition, offset, timestamp_ms, key, value, headers, key_bytes, value_bytes, truncated }) {
  /** @param {Api.Data | null} field */
  function full(field) {
    if (typeof field === "string") return name(field);
    const data = fromBase64(encoded(field) ?? "");
    const words = toText(data);
    return !data.length ? preview(field, "") : words === null ? [tag("Binary"), " ", toHex(data)] : text(words);
  }
  return h("div.record", null,
    whole("Key", key, key_bytes),
    whole("Value", value, value_bytes),
    headers.length > 0 && h("div", null,
      h("h2", null, "Headers ", quiet(headers.length > MAX_HEADERS && `the first ${MAX_HEADERS} of ${count(headers.length)}`)),
      h("dl.headers", null, headers.slice(0, MAX_HEADERS).map((it) => [h("dt", null, full(it.key)), h("dd", null, full(it.value))]))),
    h("p.links", null,
      truncated && tag("Not all of it is shown"),
      quiet(utc(timestamp_ms)),
      h("a", { href: here({ partition, from: offset, time: null, cursor: null, tail: null }) }, "Read from this record")));
}

/** @param {Api.StoredRecord[]} records @param {Child} none */
export function recordTable(records, none) {
  const open = whileShown("open records", () => new Set());
  const key = (/** @type {Api.StoredRecord} */ it) => `${it.partition} ${it.offset}`;
  /** @param {Api.StoredRecord} record */
  function toggle(record) {
    const onclick = () => {
      if (!open.delete(key(record))) open.add(key(record));
      redraw();
    };
    const isOpen = open.has(key(record));
    return h("button.unfold", { type: "button", onclick, "aria-expanded": isOpen }, icon(isOpen ? "down" : "right"), count(record.offset));
  }
  return table({
    label: "Records",
    id: "records",
    rows: records,
    pageRows: records.length,
    none,
    key,
    detail: (it) => open.has(key(it)) && unfolded(it),
    columns: [
      { label: "Offset", cell: toggle },
      { label: "Partition", class: "number", cell: (it) => it.partition },
      { label: "Time", class: "minor whole quiet", cell: (it) => instant(it.timestamp_ms) },
      { label: "Key", class: "minor clipped key", cell: (it) => preview(it.key, param("format")) },
      { label: "Value", class: "clipped wide", cell: (it) => preview(it.value, param("format")) },
    ],
  });
}
