// The runbooks, which the binary carries so that a remedy is at hand on a closed network.

import { h, redraw } from "../core/dom.js";
import { Failure } from "../core/http.js";
import { whileShown } from "../core/query.js";
import { href } from "../core/route.js";
import { pageHead } from "../parts/layout.js";
import { empty, loaded } from "../parts/states.js";

/** @import { Child } from "../core/dom.js" */
/** @typedef {{ id: string, title: string, body: string, isChapter: boolean }} Runbook */

/** @param {string} markdown @returns {Runbook[]} */
function split(markdown) {
  return markdown.split(/^(?=#{2,3} )/m).slice(1).map((section) => {
    const [heading, level, title] = /** @type {string[]} */ (section.match(/^(#+) (.*)/));
    const id = title.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-");
    return { id, title: title.replaceAll("`", ""), body: section.slice(heading.length), isChapter: level === "##" };
  });
}

function load() {
  /** @type {import("../core/query.js").Query<Runbook[]>} */
  const query = {};
  fetch("console/runbooks.md")
    .then((response) => (response.ok ? response.text() : Promise.reject(new Error(response.statusText))))
    .then((markdown) => (query.data = split(markdown)), () => (query.failure = new Failure("the node cannot be reached", 0)))
    .finally(redraw);
  return query;
}

/** Code, emphasis and links. Another page of the docs is named, since only this one is here. @param {string} line @returns {Child} */
function inline(line) {
  return line.split(/(`[^`]+`|\*\*[^*]+\*\*|\[[^\]]+\]\([^)]+\))/).map((piece, index) => {
    if (index % 2 === 0) return piece;
    if (piece.startsWith("`")) return h("code", null, piece.slice(1, -1));
    if (piece.startsWith("*")) return h("b", null, inline(piece.slice(2, -2)));
    const [label, target] = piece.slice(1, -1).split("](");
    if (target.startsWith("#")) return h("a", { href: href(["runbooks", target.slice(1)]) }, inline(label));
    return [inline(label), h("span.quiet", null, ` (docs/${target.split("#")[0]})`)];
  });
}

/** @param {string} block */
function paragraph(block) {
  if (block.startsWith("#")) return h("h2", null, inline(block.replace(/^#+ /, "")));
  if (block.startsWith("|")) {
    const [head, , ...rows] = block.split("\n").map((line) => line.split(/(?<!\\)\|/).slice(1, -1).map(inline));
    return h("div.scroll", null, h("table", null,
      h("thead", null, h("tr", null, head.map((cell) => h("th", { scope: "col" }, cell)))),
      h("tbody", null, rows.map((row) => h("tr", null, row.map((cell) => h("td", null, cell)))))));
  }
  const [lead, ...items] = block.split(/^(?:-|\d+\.) /m);
  const start = block.slice(lead.length).match(/^\d+/)?.[0];
  return [
    lead && h("p", null, inline(lead)),
    items.length > 0 && h(start ? "ol" : "ul", { start }, items.map((it) => h("li", null, inline(it)))),
  ];
}

/** @param {string} markdown */
function blocks(markdown) {
  return markdown.split(/^ *```.*\n?/m).map((part, index) => index % 2
    ? h("pre", null, part.trimEnd())
    : part.split(/\n{2,}/).map((it) => it.trim()).filter(Boolean).map(paragraph));
}

/** @param {string | undefined} id */
export function runbookPage(id) {
  const query = whileShown("runbooks", load);
  const runbook = query.data?.find((it) => it.id === id);
  const title = runbook?.title ?? "Runbooks";
  const content = [
    pageHead({ title, parent: id ? ["Runbooks", href(["runbooks"])] : undefined }),
    loaded(query, (all) => {
      if (runbook) return h("article.card.prose", null, blocks(runbook.body));
      if (id) return empty("No runbook has this name");
      return h("div.card.prose.contents", null, all.map((it) =>
        it.isChapter ? h("h2", null, it.title) : h("a", { href: href(["runbooks", it.id]) }, it.title)));
    }),
  ];
  return { title, content };
}
