// The page that stands in for every other until the node knows who is asking. The address stays, and so the way back.

import { h, redraw } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { Failure, request } from "../core/http.js";
import { forget } from "../core/query.js";
import { text } from "../core/text.js";
import { field, input } from "../parts/fields.js";
import { icon } from "../parts/icon.js";
import { notice } from "../parts/states.js";

let refusal = "";
let isBusy = false;

/** @param {SubmitEvent} event */
async function logIn(event) {
  event.preventDefault();
  if (isBusy) return;
  const form = /** @type {HTMLFormElement} */ (event.currentTarget);
  [isBusy, refusal] = [true, ""];
  redraw();
  try {
    await request("POST", "session", Object.fromEntries(new FormData(form)));
    /** @type {Api.Session} */
    const session = await request("GET", "session");
    if (session.needs_login) refusal = "The password is right, but this browser did not keep the session's cookie.";
    else forget();
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    refusal = error.status === 401 ? "The user or the password is wrong." : sentence(error.message);
    /** @type {HTMLInputElement} */ (form.elements.namedItem("password")).select();
  } finally {
    isBusy = false;
    redraw();
  }
}

/** @param {Api.Session} session @param {boolean} hasEnded Whether it was not the user who ended a session. */
export function loginPage({ needs_certificate }, hasEnded) {
  const isClear = location.protocol === "http:" && !isSecureContext;
  const form = h("form.stack", { onsubmit: logIn },
    hasEnded && !refusal && notice("info", "Your session has ended. Log in to go on where you were."),
    isClear && notice("warn", "This connection has no TLS, so your password can be read on its way."),
    field("User", input({ name: "user", autocomplete: "username", autocapitalize: "none", required: true })),
    field("Password", input({ name: "password", type: "password", autocomplete: "current-password", required: true })),
    h("div.refusal", { role: "alert" }, refusal && notice("bad", text(refusal))),
    h("button.button.primary", { "aria-disabled": isBusy || null }, isBusy ? "Logging in…" : "Log in"));
  return h("main.login", { key: "login" },
    h("p.brand", null, icon("logo"), "Highwater"),
    h("div.card.stack", null,
      h("div", null,
        h("h1", { tabindex: -1 }, "Log in"),
        h("p.about", null, needs_certificate ? "This node knows you by a certificate." : "As one of this cluster's users.")),
      needs_certificate
        ? notice("warn", "This browser has shown no client certificate. Install yours, and open the console in a new window.")
        : form));
}
