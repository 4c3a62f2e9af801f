// The record browser: from either end, an offset or a time, or following the end as it grows.

import { topicPath } from "../../core/api.js";
import { h, redraw } from "../../core/dom.js";
import { count, instant, minus, sentence } from "../../core/format.js";
import { Failure, request } from "../../core/http.js";
import { isPaused, query, refresh, whileShown } from "../../core/query.js";
import { go, here, param, search } from "../../core/route.js";
import { prose } from "../../core/text.js";
import { choice, digits, field, input, invalid, select, whole } from "../../parts/fields.js";
import { icon } from "../../parts/icon.js";
import { button } from "../../parts/layout.js";
import { empty, loaded, notice, skeleton } from "../../parts/states.js";
import { recordTable } from "./record.js";

/** @import { Params } from "../../core/route.js" */

const PAGE_RECORDS = 50;
const MAX_TAILED = 200;
/** The API reads no more partitions at once. */
const MAX_PARTITIONS = 256;
const TAIL_WAIT_MS = 10_000;
/** Between two answers of a tail, so that a fast topic cannot keep the page busy. */
const TAIL_REST_MS = 300;

/** @param {string} topic @param {Params} params */
const path = (topic, params) => `${topicPath(topic)}/records${search({ format: "base64", limit: PAGE_RECORDS, ...params })}`;

/** @param {string} topic @param {string} partition @param {AbortSignal} left */
function tail(topic, partition, left) {
  const seen = { records: /** @type {Api.StoredRecord[]} */ ([]), failure: "", isStarted: false, hasSkipped: false };
  const rest = (/** @type {number} */ ms) => new Promise((done) => setTimeout(done, ms));
  (async () => {
    for (let cursor = ""; !left.aborted; await rest(seen.failure ? 2000 : TAIL_REST_MS)) {
      if (isPaused() || document.hidden) continue;
      try {
        const position = cursor ? { cursor, wait_ms: TAIL_WAIT_MS } : { from: "latest" };
        /** @type {Api.Records} */
        const page = await request("GET", path(topic, { partition, limit: MAX_TAILED, ...position }), undefined, left);
        seen.records = [...page.records.toReversed(), ...seen.records].slice(0, MAX_TAILED);
        // A tail that cannot keep up goes to the end, rather than fall ever further behind.
        const isOutrun = page.partitions.some((it) => (minus(it.high_watermark, it.next_offset) ?? 0) > MAX_TAILED);
        cursor = isOutrun ? "" : page.next;
        seen.hasSkipped ||= isOutrun;
        seen.failure = page.partitions.find((it) => it.error)?.error ?? "";
        seen.isStarted = true;
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        seen.failure = error.message;
      }
      redraw();
    }
  })();
  return seen;
}

/** @param {Api.Topic} topic @param {string} partition */
function tailView({ name, topic_id }, partition) {
  const seen = whileShown(`tail ${topic_id} ${partition}`, (left) => tail(name, partition, left));
  return [
    seen.failure && notice("warn", prose(sentence(seen.failure))),
    seen.hasSkipped && notice("info", "Records arrive faster than they can be shown, so the tail skips some."),
    !seen.isStarted ? skeleton() : h("div.card", null,
      recordTable(seen.records, empty("Waiting for records", `New ones appear here, and the latest ${MAX_TAILED} stay.`))),
  ];
}

/** @param {Api.Topic} topic @param {string} partition */
function pageView({ name }, partition) {
  const [from, time_ms, cursor] = [param("from"), param("time"), param("cursor")];
  const isNewest = !from && !time_ms && !cursor;
  const position = cursor ? { cursor } : time_ms ? { time_ms } : { from: from || -PAGE_RECORDS };
  const asked = path(name, { partition, ...position });
  return loaded(/** @type {import("../../core/query.js").Query<Api.Records>} */ (query(asked, { everyMs: Infinity })), (page) => {
    const { records, partitions } = page;
    const only = partitions.length === 1 ? partitions[0] : null;
    const hasNewer = partitions.some((it) => (minus(it.high_watermark, it.next_offset) ?? 0) > 0);
    const before = Number(minus(records[0]?.offset ?? only?.next_offset, only?.log_start_offset) ?? 0);
    const older = minus(records[0]?.offset ?? only?.next_offset, Math.min(before, PAGE_RECORDS));
    const turn = (/** @type {Params} */ to) => go(here({ from: null, time: null, cursor: null, ...to }));
    const none = isNewest || from === "earliest"
      ? empty("No records", "Produce one, or start the live tail and watch them arrive.")
      : empty("No records from there on");
    return [
      partitions.filter((it) => it.error).slice(0, 3).map((it) => notice("warn", `Partition ${it.partition}: `, prose(it.error ?? ""))),
      h("div.card", null,
        recordTable(isNewest ? records.toReversed() : records, none),
        h("nav.pager", { "aria-label": "Pages of records" },
          h("span", null, isNewest ? "Newest first" : "Oldest first",
            only && ` · the log runs from ${count(only.log_start_offset)} to ${count(only.high_watermark)}`),
          only && button([icon("left"), "Older"], () => turn({ from: older }), { isOff: before <= 0 }),
          button(["Newer", icon("right")], () => turn({ cursor: page.next }), { isOff: !hasNewer }))),
    ];
  });
}

/** @param {Api.Topic} topic @param {string} partition */
function seekForm(topic, partition) {
  const [from, time] = [param("from"), param("time")];
  const given = time ? "time" : /^\d/.test(from) ? "offset" : from;
  const form = whileShown(`seek ${from} ${time}`, () => ({ mode: given, refusal: "" }));

  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  function onsubmit(event) {
    event.preventDefault();
    const typed = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(event.currentTarget)));
    try {
      const index = whole(typed.partition, "the partition");
      if (form.mode === "offset" && index === undefined && topic.counts.total > 1) throw invalid("an offset needs a partition");
      const position = form.mode === "time"
        ? { time: new Date(typed.time).getTime() }
        : { from: form.mode === "offset" ? whole(typed.offset, "the offset") : form.mode };
      form.refusal = "";
      go(here({ partition: index, from: null, time: null, cursor: null, tail: null, ...position }));
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      form.refusal = sentence(error.message);
    }
    refresh();
  }

  const onchange = (/** @type {import("../../parts/fields.js").Edit} */ event) => {
    form.mode = event.target.value;
    redraw();
  };
  const isTail = !!param("tail");
  const localTime = time ? instant(Number(time)).slice(0, 19).replace(" ", "T") : "";
  return [
    h("form.toolbar.labelled", { onsubmit },
      field("Partition", digits({ name: "partition", class: "short", placeholder: "All", value: partition })),
      field("Start at", select({ value: form.mode, onchange }, [["", "Newest"], ["earliest", "Oldest"], ["offset", "An offset"], ["time", "A time"]])),
      form.mode === "offset" && field("Offset", digits({ name: "offset", required: true, value: given === "offset" ? from : "" })),
      form.mode === "time" && field("Local time", input({ name: "time", type: "datetime-local", step: 1, required: true, value: localTime })),
      h("button.button", null, "Read"),
      h("span.spacer"),
      choice("Format", "format", [["", "Text"], ["json", "JSON"], ["hex", "Hex"]]),
      button([icon(isTail ? "pause" : "play"), "Live tail"], () => go(here({ tail: isTail ? null : 1 })), { "aria-pressed": isTail })),
    form.refusal && h("div", { role: "alert" }, notice("bad", form.refusal)),
  ];
}

/** @param {Api.Topic} topic */
export function recordsTab(topic) {
  const partition = param("partition") || (topic.counts.total > MAX_PARTITIONS ? "0" : "");
  return [seekForm(topic, partition), param("tail") ? tailView(topic, partition) : pageView(topic, partition)];
}
