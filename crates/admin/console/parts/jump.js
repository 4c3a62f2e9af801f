// The quick jump: to any page, topic, group or broker, by a part of its name.

import * as api from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { go, href } from "../core/route.js";
import { name } from "../core/text.js";
import { closeDialog, openDialog } from "./dialog.js";
import { input } from "./fields.js";
import { icon } from "./icon.js";

/** @import { Icon } from "./icon.js" */
/** @typedef {{ label: string, kind: string, icon: Icon, href: string }} Target */

/** @type {[Icon, string][]} */
export const SECTIONS = [
  ["overview", "Overview"], ["brokers", "Brokers"], ["topics", "Topics"], ["groups", "Groups"],
  ["transactions", "Transactions"], ["quorum", "Quorum"], ["balance", "Balance"], ["events", "Events"], ["doctor", "Doctor"],
];
const MAX_OF_A_KIND = 8;

/** @param {string} typed @returns {Target[]} */
function targets(typed) {
  const matches = (/** @type {Target} */ it) => it.label.toLowerCase().includes(typed.toLowerCase());
  const pages = SECTIONS.map(([id, label]) => ({ label, kind: "Page", icon: id, href: href([id]) }));
  if (!typed) return pages;
  /** @type {(kind: string, section: Icon, id: string | number, label?: string) => Target} */
  const target = (kind, section, id, label = String(id)) => ({ label, kind, icon: section, href: href([section, id]) });
  const asked = { filter: typed, limit: MAX_OF_A_KIND };
  const found = [
    pages,
    api.topics(asked, "jump").data?.topics.map((it) => target("Topic", "topics", it.name)),
    api.groups(asked, "jump").data?.groups.map((it) => target("Group", "groups", it.group_id)),
    api.ifPermitted(api.cluster).data?.brokers.map((it) => target("Broker", "brokers", it.node_id, `Broker ${it.node_id}`)),
  ];
  const all = found.flatMap((kind) => kind?.filter(matches).slice(0, MAX_OF_A_KIND) ?? []);
  return all.toSorted((a, b) => Number(b.label === typed) - Number(a.label === typed));
}

export function openJump() {
  let typed = "";
  /** By address, so that late answers do not move the choice. */
  let chosen = "";

  /** @param {Target} target */
  function follow(target) {
    closeDialog();
    go(target.href);
  }

  openDialog(() => {
    const list = targets(typed);
    const at = Math.max(0, list.findIndex((it) => it.href === chosen));

    /** @param {KeyboardEvent} event */
    function onkeydown(event) {
      const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
      if (step === undefined || !list.length || event.isComposing) return;
      event.preventDefault();
      if (!step) return follow(list[at]);
      const next = (at + step + list.length) % list.length;
      chosen = list[next].href;
      document.getElementById(`target-${next}`)?.scrollIntoView({ block: "nearest" });
      redraw();
    }

    /** @param {import("./fields.js").Edit} event */
    function oninput(event) {
      [typed, chosen] = [event.target.value.trim(), ""];
      redraw();
    }

    return [
      h("h2.unseen-label", { id: "dialog-title" }, "Jump to"),
      h("div.query", null, icon("search"), input({
        role: "combobox", placeholder: "Jump to a topic, group, broker or page", "aria-label": "Jump to",
        "aria-expanded": true, "aria-controls": "targets", "aria-activedescendant": list.length ? `target-${at}` : null,
        oninput, onkeydown,
      })),
      h("ul", { id: "targets", role: "listbox", "aria-label": "Matches", tabindex: -1 }, list.map((it, index) =>
        h("li", { id: `target-${index}`, role: "option", "aria-selected": index === at, onclick: () => follow(it) },
          icon(it.icon), h("span", null, name(it.label)), h("small", null, it.kind)))),
      h("p.hint", { role: "status" }, list.length
        ? [h("kbd", null, "↑"), h("kbd", null, "↓"), " to choose ", h("kbd", null, "Enter"), " to go ", h("kbd", null, "Esc"), " to close"]
        : "Nothing has that name."),
    ];
  }, "jump");
}
