// What surrounds every page: the way to the others, the verdict on each plane, and whether the figures are live.

import * as api from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { capital, clock } from "../core/format.js";
import { isPaused, setPaused } from "../core/query.js";
import { href } from "../core/route.js";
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
  const [cluster, own] = [api.cluster().data, api.node().data?.node_id];
  const nodes = [...(cluster?.brokers ?? []), ...(cluster?.controllers ?? [])];
  const others = new Map(nodes.filter((it) => it.admin_address && it.node_id !== own).map((it) => [it.node_id, it]));
  return [...others.values()].slice(0, 6).map(({ node_id, admin_address }) =>
    h("a", { href: `http://${admin_address}/${location.hash}`, rel: "noreferrer" }, `Node ${node_id}`));
}

/** @param {string} section @param {Child} content */
export function shell(section, content) {
  const node = api.node();
  const isLost = node.failure?.status === 0;
  const { data, failure } = api.problems();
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
      h("div.verdicts", { role: "status", "aria-label": "Verdicts" }, planes.map(([label, id, verdict = "unknown"]) =>
        h("a", { href: href([id]), class: TONES[verdict] },
          icon(TONES[verdict]), h("span", null, label), h("b", null, capital(verdict))))),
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
