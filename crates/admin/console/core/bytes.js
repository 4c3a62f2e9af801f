// A record's key or value as text, JSON or hex.

const STRICT = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s"{}[\],:]+/g;
/** Deeper levels are indented no further, so that the output stays in proportion to the input. */
const MAX_INDENT = 24;

/** @param {string} base64 */
export const fromBase64 = (base64) => Uint8Array.from(atob(base64), (it) => it.charCodeAt(0));

/** @param {Uint8Array} data */
export const toBase64 = (data) => btoa(Array.from(data, (it) => String.fromCharCode(it)).join(""));

/** Null unless it is pairs of hex digits, with any spaces between them. @param {string} hex */
export function fromHex(hex) {
  const digits = hex.replace(/\s+/g, "");
  if (digits.length % 2 || /[^\da-f]/i.test(digits)) return null;
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

/** @param {Uint8Array} data */
export const toHex = (data) => Array.from(data, (it) => it.toString(16).padStart(2, "0")).join(" ");

/** Null unless it is UTF-8. @param {Uint8Array} data */
export function toText(data) {
  try {
    return STRICT.decode(data);
  } catch {
    return null;
  }
}

/** @param {Uint8Array} data */
export function hexDump(data) {
  const lines = [];
  for (let at = 0; at < data.length; at += 16) {
    const row = data.subarray(at, at + 16);
    const letters = Array.from(row, (it) => (it >= 32 && it < 127 ? String.fromCharCode(it) : "·")).join("");
    lines.push(`${at.toString(16).padStart(6, "0")}  ${toHex(row).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/**
 * Lays JSON out from its own tokens, so that long numbers, repeated keys and escapes stay as they were written.
 * @param {string} source
 * @returns {{ kind: "key" | "string" | "literal" | "layout", text: string }[] | null} Null unless it is JSON.
 */
export function jsonTokens(source) {
  try {
    JSON.parse(source);
  } catch {
    return null;
  }
  const tokens = source.match(JSON_TOKEN) ?? [];
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return tokens.map((token, at) => {
    if (token.startsWith('"')) return { kind: tokens[at + 1] === ":" ? "key" : "string", text: token };
    if (token === ":") return { kind: "layout", text: ": " };
    if (token === ",") return { kind: "layout", text: `,${line()}` };
    if (token === "{" || token === "[") {
      depth++;
      return { kind: "layout", text: /^[}\]]/.test(tokens[at + 1]) ? token : token + line() };
    }
    if (token === "}" || token === "]") {
      depth--;
      return { kind: "layout", text: /^[{[]/.test(tokens[at - 1]) ? token : line() + token };
    }
    return { kind: "literal", text: token };
  });
}
