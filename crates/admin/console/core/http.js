// Requests to the node that served the console. Integers too large for a double arrive and leave as bigints.

const TIMEOUT_MS = 15_000;
/** Longer than a node takes to give up on a change, so that its own explanation arrives. */
const CHANGE_TIMEOUT_MS = 45_000;

export class Failure extends Error {
  /** @param {string} message @param {number} status 0 if the node did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

let skewMs = 0;

/** A time by the node's clock, to about a second, so that ages are right if the browser's is not. @param {number} atMs */
export const byNodeClock = (atMs) => atMs + skewMs;

/** @param {string} text */
function parse(text) {
  // A reviver is many times slower, and few answers need it.
  if (!/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const exact = (_, value, { source = "" } = {}) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
  return JSON.parse(text, exact);
}

/** @param {unknown} body */
function stringify(body) {
  /** @param {bigint} value */
  const exact = (value) =>
    Number.isSafeInteger(Number(value)) ? Number(value) : /** @type {any} */ (JSON).rawJSON(String(value));
  return JSON.stringify(body, (_, value) => (typeof value === "bigint" ? exact(value) : value));
}

/**
 * @param {"GET" | "POST" | "PUT" | "PATCH" | "DELETE"} method
 * @param {string} path Below `api/v1/`.
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function request(method, path, body, signal) {
  const isRead = method === "GET";
  const timeout = AbortSignal.timeout(isRead ? TIMEOUT_MS : CHANGE_TIMEOUT_MS);
  let response, text;
  try {
    response = await fetch(`api/v1/${path}`, {
      method,
      cache: "no-store",
      // Without the first, a 401 would make the browser ask for a password in a dialog of its own.
      headers: { "X-Requested-With": "console", ...(isRead ? {} : { "Content-Type": "application/json" }) },
      body: body === undefined ? null : stringify(body),
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    skewMs = Date.parse(response.headers.get("Date") ?? "") - Date.now() || 0;
    text = await response.text();
  } catch {
    const what = timeout.aborted ? "the node did not answer in time" : "the node cannot be reached";
    throw new Failure(isRead ? what : `${what}, so it is not known whether this took effect`, 0);
  }
  let answer;
  try {
    answer = text ? parse(text) : null;
  } catch {
    // A proxy in front of the node has answered with a page of its own.
    throw new Failure(`the answer, with status ${response.status}, is not the node's`, 0);
  }
  if (!response.ok) throw new Failure(answer?.error ?? `the node answered ${response.status}`, response.status);
  return answer;
}
