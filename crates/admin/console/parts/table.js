// Tables of any length. One page of rows is in the document, and the order and the page are in the address.

import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { param, setParams } from "../core/route.js";
import { icon } from "./icon.js";
import { button } from "./layout.js";
import { empty } from "./states.js";

/** @import { Child } from "../core/dom.js" */
/**
 * @template T
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: T) => Child} cell
 * @property {(row: T) => number | null | undefined} [by] What it sorts by, if all rows are here.
 * @property {string} [sort] What the API sorts it by, if the rows are one page.
 * @property {string} [class] `number` aligns right, `wide` takes the spare room, and `minor` is left out when narrow.
 * @property {string} [hint]
 */

const PAGE_ROWS = 50;

/** @param {Column<any>} column */
const sortName = (column) => column.sort ?? column.label.toLowerCase().replace(/\W+/g, "-");

/** @param {string} id @param {string} name */
const own = (id, name) => (id ? `${id}-${name}` : name);

/** The page that the address asks for, as the API takes it. @param {number} [limit] @param {string} [id] */
export function paging(limit = PAGE_ROWS, id = "") {
  const order = param(own(id, "sort"));
  const page = Math.min(Math.max(parseInt(param(own(id, "page"))) || 1, 1), 1e6);
  return { sort: order.replace(/^-/, ""), desc: order.startsWith("-") ? "true" : "", offset: (page - 1) * limit, limit };
}

/** @param {string} label @param {number} total @param {{ offset: number, limit: number }} page @param {string} [id] */
export function pager(label, total, { offset, limit }, id = "") {
  const [page, pages] = [offset / limit + 1, Math.ceil(total / limit)];
  /** @param {number} to @param {string} name @param {"left" | "right"} arrow */
  const turn = (to, name, arrow) => button(icon(arrow), () => setParams({ [own(id, "page")]: to > 1 ? to : null }), {
    class: "square", "aria-label": name, isOff: to < 1 || to > pages,
  });
  const range = offset < total ? `${count(offset + 1)}–${count(Math.min(offset + limit, total))}` : "Past the last";
  return (pages > 1 || offset > 0) && h("nav.pager", { "aria-label": `Pages of ${label}` },
    h("span", null, `${range} of ${count(total)}`),
    turn(Math.min(page - 1, pages), "Previous page", "left"),
    turn(page + 1, "Next page", "right"));
}

/**
 * What is not known comes last, in either direction.
 * @template T
 * @param {T[]} rows @param {NonNullable<Column<T>["by"]>} by @param {number} sign
 */
function sorted(rows, by, sign) {
  const keyed = rows.map((row) => ({ row, key: by(row) ?? null }));
  keyed.sort(({ key: a }, { key: b }) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return sign * (Number(a > b) - Number(a < b));
  });
  return keyed.map(({ row }) => row);
}

/**
 * @template T
 * @param {object} table
 * @param {string} table.label
 * @param {T[]} table.rows
 * @param {(row: T) => string | number} table.key
 * @param {(Column<T> | false)[]} table.columns
 * @param {string} [table.id] Tells its parameters from those of the page's other tables.
 * @param {number} [table.pageRows]
 * @param {number} [table.total] Given if `rows` is the one page that `paging` asked for.
 * @param {Child} [table.none] What stands in for no rows.
 * @param {(row: T) => Child} [table.detail] What is unfolded under a row.
 */
export function table({ label, rows, key, columns: given, id = "", pageRows, total, none, detail }) {
  if (!(total ?? rows.length)) return none ?? empty("Nothing matches", "Change or clear the filter.");
  const columns = given.filter((it) => it !== false);
  const page = paging(pageRows, id);
  const sign = page.desc ? -1 : 1;
  const sorter = columns.find((it) => sortName(it) === page.sort);
  const ordered = sorter?.by ? sorted(rows, sorter.by, sign) : rows;
  const shown = total === undefined ? ordered.slice(page.offset, page.offset + page.limit) : rows;

  /** @param {Column<T>} column */
  function heading(column) {
    const isSorter = column === sorter;
    const descends = isSorter ? sign > 0 : column !== columns[0];
    const order = `${descends ? "-" : ""}${sortName(column)}`;
    const onclick = () => setParams({ [own(id, "sort")]: order, [own(id, "page")]: null });
    const direction = isSorter ? (sign > 0 ? "ascending" : "descending") : null;
    return h("th", { scope: "col", class: column.class, title: column.hint, "aria-sort": direction }, column.by || column.sort
      ? h("button", { type: "button", onclick }, column.label, isSorter && icon(sign > 0 ? "up" : "down"))
      : column.label);
  }

  /** @param {T} row */
  function lines(row) {
    const cells = columns.map((column) => h("td", { class: column.class }, column.cell(row)));
    const more = detail?.(row);
    const line = h("tr", { key: key(row), class: more && "open" }, cells);
    if (!more) return line;
    return [line, h("tr.detail", { key: `${key(row)} detail` }, h("td", { colspan: columns.length }, more))];
  }

  return h("div.table", null,
    h("div.scroll", null, h("table", { "aria-label": label },
      h("thead", null, h("tr", null, columns.map(heading))),
      h("tbody", null, shown.map(lines)))),
    pager(label, total ?? rows.length, page, id));
}

const MAX_LISTED = 100;

/**
 * What a dialog is about to do, row by row. Columns after the first are figures.
 * @template T
 * @param {string[]} headings @param {T[]} rows @param {(row: T) => Child[]} cells
 */
export function shortList(headings, rows, cells) {
  const kind = (/** @type {number} */ at) => (at ? "number" : "wide");
  return h("div.listing", { tabindex: 0, role: "group", "aria-label": "What it would do" },
    h("table", null,
      h("thead", null, h("tr", null, headings.map((it, at) => h("th", { scope: "col", class: kind(at) }, it)))),
      h("tbody", null, rows.slice(0, MAX_LISTED).map((row) =>
        h("tr", null, cells(row).map((it, at) => h("td", { class: kind(at) }, it)))))),
    rows.length > MAX_LISTED && h("p.quiet", null, `And ${count(rows.length - MAX_LISTED)} more.`));
}
