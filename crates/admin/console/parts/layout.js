// What every page is made of.

import { h } from "../core/dom.js";
import { percent } from "../core/format.js";
import { icon } from "./icon.js";

/** @import { Child, Props } from "../core/dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "idle"} Tone */
/** @typedef {{ title: string, content: Child }} Page */

/** @param {{ title: Child, parent?: [string, string], badges?: Child, about?: Child, actions?: Child }} head */
export function pageHead({ title, parent, badges, about, actions }) {
  return h("header.page-head", null,
    h("div", null,
      parent && h("a.parent", { href: parent[1] }, icon("left"), parent[0]),
      h("div.title", null, h("h1", { tabindex: -1 }, title), badges),
      about && h("p.about", null, about)),
    actions && h("div.actions", null, actions));
}

/** @param {{ title: string, about?: Child, tools?: Child, class?: string }} head @param {...Child} content */
export function card({ title, about, tools, class: kind }, ...content) {
  return h("section.card", { key: title, class: kind, "aria-label": title },
    h("header", null,
      h("div", null, h("h2", null, title), about && h("p.about", null, about)),
      tools && h("div.actions", null, tools)),
    content);
}

/** @param {Tone} tone @param {Child} label @param {string} [title] */
export const badge = (tone, label, title) => h("span.badge", { class: tone, title }, icon(tone), label);

/** @param {Child} label @param {string} [kind] */
export const tag = (label, kind) => h("span.tag", { class: kind }, label);

/** @typedef {{ label: string, value: Child, note?: Child, tone?: Tone | false }} Figure */

/** @param {Figure[]} list */
export function figures(list) {
  return h("dl.figures", null, list.map(({ label, value, note, tone }) =>
    h("div", null, h("dt", null, label), h("dd", { class: tone }, value, note && h("small", null, note)))));
}

/** @param {[string, Child][]} list */
export function facts(list) {
  return h("dl.facts", null, list.map(([label, value]) => h("div", null, h("dt", null, label), h("dd", null, value))));
}

/**
 * A busy or unavailable button stays focusable, so that the keyboard does not lose its place.
 * @param {Child} label
 * @param {() => unknown} action
 * @param {Props & { isOff?: boolean }} [props]
 */
export function button(label, action, { isOff = false, ...props } = {}) {
  const onclick = () => void (isOff || action());
  return h("button.button", { type: "button", "aria-disabled": isOff || null, onclick, ...props }, label);
}

/** @param {string} label @param {{ label: Child, href: string, isCurrent: boolean }[]} list */
export function tabs(label, list) {
  return h("nav.tabs", { "aria-label": label }, list.map((tab) =>
    h("a", { href: tab.href, "aria-current": tab.isCurrent ? "page" : null }, tab.label)));
}

/** A figure, and a bar of its share. @param {Child} label @param {number} share @param {string | false} [kind] */
export function meter(label, share, kind) {
  const width = percent(Math.max(0, Math.min(1, share || 0)));
  return h("span.meter", { class: kind },
    h("span", null, label),
    h("span.track", { "aria-hidden": true }, h("i", { style: { width } })));
}

/** @param {...Child} content */
export const quiet = (...content) => h("span.quiet", null, content);
