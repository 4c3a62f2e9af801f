// The settings of a topic, of a broker or of all brokers: where each value comes from, and changing it.

import * as api from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, millis } from "../core/format.js";
import { request } from "../core/http.js";
import { param } from "../core/route.js";
import { name, prose } from "../core/text.js";
import { openForm } from "./dialog.js";
import { choice, field, filterBox, filtered, input } from "./fields.js";
import { button, card, quiet, tag } from "./layout.js";
import { loaded, notice } from "./states.js";
import { table } from "./table.js";

const SOURCES = { topic: "This topic", broker: "This broker", "all-brokers": "All brokers", file: "File", default: "Default" };
/** Changing one of these can delete records, or let an election lose them. */
const RISKY = /retention\.|cleanup\.policy|unclean\./;

/** `7 d` for 604800000 ms. @param {string} key @param {string | null} value */
function meaning(key, value) {
  if (value === "9223372036854775807") return "No limit";
  if (!value || !/^\d{4,15}$/.test(value)) return null;
  return key.endsWith(".ms") ? millis(Number(value)) : key.endsWith(".bytes") ? bytes(Number(value)) : null;
}

/** @param {string} key */
function warning(key) {
  return RISKY.test(key) && notice("warn", key.includes("unclean.")
    ? "With this on, an election may lose acknowledged records."
    : "Records that the new value does not keep are deleted, and cannot be brought back.");
}

/** @param {string} owner @param {Api.Setting} setting */
function edit(owner, { name: key, value, doc }) {
  openForm({
    title: () => ["Edit ", h("code", null, key)],
    body: (typed) => [
      doc && h("p.quiet", null, prose(doc)),
      field("Value", input({ name: "value", value }), meaning(key, typed.value ?? value)),
      warning(key),
    ],
    verb: "Save",
    async submit(typed) {
      await request("PATCH", `${owner}/settings`, { set: { [key]: typed.value.trim() } });
      return `Saved ${key}.`;
    },
  });
}

/** @param {string} owner @param {Api.Setting} setting */
function revert(owner, { name: key, value, inherited }) {
  openForm({
    title: () => ["Revert ", h("code", null, key)],
    body: () => [
      h("p", null, "It goes from ", h("b", null, name(value ?? "")), " back to what it inherits",
        inherited !== null && [": ", h("b", null, name(inherited))], "."),
      warning(key),
    ],
    verb: "Revert",
    isDestructive: RISKY.test(key),
    async submit() {
      await request("PATCH", `${owner}/settings`, { delete: [key] });
      return `Reverted ${key}.`;
    },
  });
}

/**
 * For all brokers the API lists only what is set, so one broker tells what else could be.
 * @param {Api.Setting[]} set
 * @returns {Api.Setting[]}
 */
function withUnset(set) {
  const broker = api.cluster().data?.brokers.find((it) => !it.fenced);
  const known = (broker && api.settings(`brokers/${broker.node_id}`).data?.settings) ?? [];
  const unset = known.filter((it) => !it.read_only && !set.some((other) => other.name === it.name));
  return [...set, ...unset.map((it) => ({ ...it, value: null, source: /** @type {const} */ ("default") }))]
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** @param {string} owner Its path in the API. @param {Api.Setting["source"]} own What is set on the owner itself. */
export function settingsCard(owner, own) {
  const tools = [filterBox("Filter settings"), choice("Show", "show", [["", "All"], ["set", "Not default"]])];
  return card({ title: "Settings", tools }, loaded(api.settings(owner), ({ settings }) => table({
    label: "Settings",
    rows: filtered(own === "all-brokers" ? withUnset(settings) : settings, (it) => it.name)
      .filter((it) => !param("show") || it.source !== "default"),
    key: (it) => it.name,
    columns: [
      { label: "Setting", class: "wide", cell: (it) => [h("code.bare", null, it.name), it.doc && h("small.minor", null, prose(it.doc))] },
      {
        label: "Value",
        class: "value",
        cell: (it) => [it.value === null ? quiet("Not set") : name(it.value), h("small", null, meaning(it.name, it.value))],
      },
      { label: "From", class: "minor", cell: (it) => (it.source === "default" ? quiet("Default") : tag(SOURCES[it.source], "data")) },
      {
        label: "Change",
        class: "number",
        cell: (it) => it.read_only ? quiet("Read-only") : h("span.actions", null,
          it.source === own && button("Revert", () => revert(owner, it), { class: "small", "aria-label": `Revert ${it.name}` }),
          button("Edit", () => edit(owner, it), { class: "small", "aria-label": `Edit ${it.name}` })),
      },
    ],
  })));
}
