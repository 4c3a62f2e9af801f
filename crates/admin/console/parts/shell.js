// What surrounds every page: the way to the others, the verdict on each plane, and whether the figures are live.

import * as api from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { capital, clock, sentence } from "../core/format.js";
import { Failure } from "../core/http.js";
import { isPaused, setPaused } from "../core/query.js";
import { href } from "../core/route.js";
import { logOut, mayOnCluster, session } from "../core/session.js";
import { plain, text } from "../core/text.js";
import { toast } from "./dialog.js";
import { icon } from "./icon.js";
import { openJump, SECTIONS } from "./jump.js";
import { button } from "./layout.js";
import { notice } from "./states.js";
import { TONES } from "./trouble.js";

/** @import { Child } from "../core/dom.js" */

const THEMES = ["system", "light", "dark"];
const root = document.documentElement;

/** A browser that forbids storage throws on any use of it. @param {(storage: Storage) => string | null | void} use */
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

root.dataset.theme = stored((it) => it.getItem("highwater.theme")) ?? "system";

function nextTheme() {
  const theme = THEMES[(THEMES.indexOf(root.dataset.theme ?? "") + 1) % THEMES.length];
  root.dataset.theme = theme;
  stored((it) => it.setItem("highwater.theme", theme));
  redraw();
}

/** Other nodes' consoles, remembered for when this node stops answering. */
function elsewhere() {
  const [cluster, own] = [api.ifPermitted(api.cluster).data, api.node().data?.node_id];
  const nodes = [...(cluster?.brokers ?? []), ...(cluster?.controllers ?? [])];
  const others = new Map(nodes.filter((it) => it.admin_address && it.node_id !== own).map((it) => [it.node_id, it]));
  return [...others.values()].slice(0, 6).map(({ node_id, admin_address }) =>
    h("a", { href: `${admin_address?.startsWith("https://") ? "" : "http://"}${admin_address}/${location.hash}`, rel: "noreferrer" }, `Node ${node_id}`));
}

async function leave() {
  try {
    await logOut();
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    toast("bad", ["You are still logged in. ", text(sentence(error.message))]);
  }
}

/** Only a session can be left: a certificate comes with every connection. */
function account() {
  const who = session().data;
  if (who?.read_only) {
    const title = "Without a login, only callers on the node's own machine can change anything";
    return h("p.account", { title }, icon("lock"), h("span", null, "Read only"));
  }
  return who?.user && h("p.account", null,
    icon("user"),
    h("span", { title: plain(who.user) }, h("span.unseen-label", null, "Logged in as "), text(who.user)),
    who.by === "session" && button(icon("leave"), leave, { class: "square bare", "aria-label": "Log out", title: "Log out" }));
}

/** @param {string} section @param {Child} content */
export function shell(section, content) {
  const node = api.node();
  const isLost = node.failure?.status === 0;
  const { data, failure } = api.ifPermitted(api.problems);
  // An old verdict must not pass for a present one.
  const now = failure || isLost ? undefined : data;
  /** @type {[string, string, Api.Verdict | undefined][]} */
  const planes = [
    ["Control plane", "quorum", now?.health.control_plane.verdict],
    ["Data plane", "brokers", now?.health.data_plane.verdict],
    ["Consumers", "groups", now?.consumers.verdict],
  ];
  const others = elsewhere();
  const [tone, state] = isLost ? ["bad", "Offline"] : isPaused() ? ["warn", "Paused"] : ["good", "Live"];

  /** @param {Event} event */
  function skip(event) {
    event.preventDefault();
    document.querySelector("h1")?.focus();
  }

  return [
    h("header.side", null,
      h("a.skip", { href: location.hash || "#/", onclick: skip }, "Skip to the content"),
      h("a.brand", { href: href(["overview"]) }, icon("logo"), "Highwater"),
      h("button.search", { type: "button", onclick: openJump, "aria-label": "Jump to", "aria-keyshortcuts": "Control+K" },
        icon("search"), h("span", null, "Jump to"), h("kbd", null, "/")),
      h("nav.sections", { "aria-label": "Sections" }, SECTIONS.map(([id, label]) =>
        h("a", { href: href([id]), "aria-current": id === section ? "page" : null }, icon(id), label))),
      h("div.verdicts", { role: "status", "aria-label": "Verdicts" }, mayOnCluster("Describe") && planes.map(([label, id, verdict = "unknown"]) =>
        h("a", { href: href([id]), class: TONES[verdict] },
          icon(TONES[verdict]), h("span", null, label), h("b", null, capital(verdict))))),
      account(),
      h("div.tools", null,
        h("span.pulse", { class: tone }, h("i"), state),
        button(icon(isPaused() ? "play" : "pause"), () => setPaused(!isPaused()), {
          class: "square bare", "aria-label": "Pause updates", title: "Pause updates", "aria-pressed": isPaused(),
        }),
        button(icon("theme"), nextTheme, {
          class: "square bare", "aria-label": `Theme: ${root.dataset.theme}`, title: `Theme: ${root.dataset.theme}`,
        })),
      h("p.origin", null, node.data && `Node ${node.data.node_id} · ${node.data.roles.join(", ")} · ${node.data.version}`)),
    h("main", null,
      h("div.banner", { role: "alert" }, isLost && notice("bad",
        h("b", null, `${node.data ? `Node ${node.data.node_id}` : "The node"} does not answer. `),
        node.atMs ? `What you see is from ${clock(node.atMs)} or before. ` : "",
        "The console keeps trying.",
        others.length > 0 && h("p.links", null, "Any node can show the cluster:", others))),
      content),
  ];
}
