// One modal dialog at a time, and the line that confirms what it did. The browser traps the focus and returns it.

import { h, redraw, render } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { Failure } from "../core/http.js";
import { refresh } from "../core/query.js";
import { text } from "../core/text.js";
import { field, input } from "./fields.js";
import { icon } from "./icon.js";
import { button } from "./layout.js";
import { notice } from "./states.js";

/** @import { Child } from "../core/dom.js" */
/** @typedef {Record<string, string>} Values */

const TOAST_MS = 6000;

const element = /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));
/** @type {{ view: () => Child, key: number } | null} */
let open = null;
let opened = 0;

element.addEventListener("close", () => {
  // The event comes late, and by then the next dialog may be open.
  if (!element.open) open = null;
  redraw();
});

/** @param {() => Child} view It holds an element with the id `dialog-title`. @param {string} [kind] */
export function openDialog(view, kind = "") {
  open = { view, key: ++opened };
  element.className = kind;
  drawDialog();
  if (!element.open) element.showModal();
  /** @type {HTMLElement | null} */ (element.querySelector("[autofocus], input, select, textarea"))?.focus();
}

export const closeDialog = () => element.close();
export const isDialogOpen = () => element.open;

export function drawDialog() {
  render(element, open && h("div", { key: open.key }, open.view()));
}

/** @param {Child} title */
export function dialogHead(title) {
  return h("header", null,
    h("h2", { id: "dialog-title" }, title),
    button(icon("close"), closeDialog, { class: "square bare", "aria-label": "Close" }));
}

/**
 * @typedef {object} Form
 * @property {() => Child} title
 * @property {(values: Values) => Child} body Given what has been typed so far.
 * @property {string} verb
 * @property {(values: Values) => Promise<Child | void>} submit Gives the line to confirm with, unless it opens a next step.
 * @property {boolean} [isDestructive]
 * @property {string} [typeToConfirm] What must be typed first.
 * @property {() => boolean} [isReady]
 * @property {string} [dismiss] The label of the button that does nothing.
 * @property {string} [kind]
 */

/** A dialog that changes something. A refusal is shown in it, and what was typed stays. @param {Form} form */
export function openForm({ title, body, verb, submit, isDestructive, typeToConfirm, isReady, dismiss, kind }) {
  /** @type {Values} */
  let values = {};
  let refusal = "";
  let isBusy = false;
  const isOff = () => isBusy || isReady?.() === false || (!!typeToConfirm && values.confirm?.trim() !== typeToConfirm);

  /** @param {Event} event */
  function oninput(event) {
    const typed = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
    values = /** @type {Values} */ (Object.fromEntries(typed));
    redraw();
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    oninput(event);
    if (isOff()) return;
    [isBusy, refusal] = [true, ""];
    try {
      const done = await submit(values);
      if (open?.view === view) closeDialog();
      if (done) toast("good", done);
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      refusal = sentence(error.message);
      if (open?.view !== view) toast("bad", text(refusal));
    } finally {
      isBusy = false;
      refresh();
    }
  }

  const view = () => h("form", { oninput, onsubmit },
    dialogHead(title()),
    h("div.body", null,
      h("div.stack", null, body(values)),
      typeToConfirm && field(`Type ${typeToConfirm} to confirm`, input({ name: "confirm" }))),
    h("div.refusal", { role: "alert" }, refusal && notice("bad", text(refusal))),
    h("footer", null,
      button(dismiss ?? "Cancel", closeDialog, { autofocus: isDestructive && !typeToConfirm }),
      h("button.button", { class: isDestructive ? "danger" : "primary", "aria-disabled": isOff() || null },
        isBusy ? "Working…" : verb)));
  openDialog(view, kind);
}

let toastTimer = 0;

/** @param {"good" | "bad"} tone @param {Child} message */
export function toast(tone, message) {
  const region = /** @type {Element} */ (document.getElementById("toast"));
  render(region, notice(tone, message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(region, null), TOAST_MS);
}
