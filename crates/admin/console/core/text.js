// Shows text that users chose. A character that is invisible, or that reorders its neighbours, appears as its code.

import { h } from "./dom.js";

const HIDDEN = /([\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}])/u;
const NAMES = new Map([["\n", "\\n"], ["\r", "\\r"], ["\t", "\\t"]]);
/** Each mark is an element. Past this many, the codes are plain text. */
const MAX_MARKS = 200;

/** @param {string} character */
function code(character) {
  return NAMES.get(character) ?? `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}

/** For a title or a label, which cannot hold elements. @param {string} value */
export function plain(value) {
  return value.split(HIDDEN).map((piece, index) => (index % 2 ? `‹${code(piece)}›` : piece)).join("");
}

/**
 * @param {string} value
 * @param {{ lines?: boolean }} [options] With `lines`, line feeds and tabs lay the text out.
 */
export function text(value, { lines = false } = {}) {
  const pieces = value.split(HIDDEN).map((piece, index) => {
    if (index % 2 === 0 || (lines && (piece === "\n" || piece === "\t"))) return piece;
    return index < 2 * MAX_MARKS ? h("span.unseen", null, code(piece)) : plain(piece);
  });
  return h("bdi", { dir: "ltr" }, pieces);
}

/** An id, which may be empty. @param {string} value */
export const name = (value) => (value === "" ? h("span.absent", null, "(empty)") : text(value));

/** The API's own advice, in which commands stand between backticks. Not for what may quote a user. @param {string} message */
export function prose(message) {
  const pieces = message.split(/`([^`]+)`/);
  return pieces.map((piece, index) => (index % 2 ? h("code", null, text(piece)) : text(piece)));
}
