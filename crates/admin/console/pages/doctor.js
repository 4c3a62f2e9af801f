// Checks that run when asked: for weak spots in the set-up, and that the replicas agree.

import * as api from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { bytes, capital, clock, plural, sentence } from "../core/format.js";
import { Failure, request } from "../core/http.js";
import { refresh, whileShown } from "../core/query.js";
import { search } from "../core/route.js";
import { prose, text } from "../core/text.js";
import { icon } from "../parts/icon.js";
import { button, card, pageHead } from "../parts/layout.js";
import { groupLink, partitionLink } from "../parts/links.js";
import { loaded, notice, partial } from "../parts/states.js";

/** @import { Child } from "../core/dom.js" */
/** @import { Tone } from "../parts/layout.js" */

const TONES = /** @type {const} */ ({ critical: "bad", warning: "warn", note: "info" });
const MAX_DISAGREEMENTS = 200;

/** @param {Tone} tone @param {string} label @param {...Child} content */
function item(tone, label, ...content) {
  return h("li", { class: tone }, h("span.sign", { role: "img", "aria-label": label }, icon(tone)), h("div", null, content));
}

/** Steps through a verification until it ends, or the page is left. @param {AbortSignal} left */
function verifier(left) {
  const blank = () => ({
    state: "idle", failure: "", partitions: 0, remaining: 0, groups: 0, logBytes: 0, disagreeing: 0, setAside: 0,
    disagreements: /** @type {Api.Disagreement[]} */ ([]),
    unreachable: /** @type {Map<number | null, Api.Unreachable>} */ (new Map()),
  });
  const found = blank();
  async function run() {
    Object.assign(found, blank(), { state: "running" });
    redraw();
    try {
      for (let from = /** @type {string | null} */ (""); from !== null;) {
        /** @type {Api.Verification} */
        const step = await request("GET", `cluster/verify${search({ from })}`, undefined, left);
        found.partitions += step.partitions;
        found.remaining = step.partitions_left;
        found.groups += step.groups;
        found.logBytes += step.log_bytes;
        found.setAside += step.set_aside.length;
        found.disagreeing += step.disagreements.length;
        found.disagreements = [...found.disagreements, ...step.disagreements].slice(0, MAX_DISAGREEMENTS);
        for (const node of step.unreachable) found.unreachable.set(node.node_id, node);
        from = step.next;
        redraw();
      }
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      found.failure = error.message;
    }
    found.state = "ended";
    redraw();
  }
  return { found, run };
}

function verifyCard() {
  const { found, run } = whileShown("verify", verifier);
  const compared = `Compared ${plural(found.partitions, "partition")}, ${bytes(found.logBytes)} of logs and ${plural(found.groups, "group")}.`;
  const outcome = () => {
    if (found.state === "running") return notice("info", `${compared} ${plural(found.remaining, "partition")} to go.`);
    if (found.failure) return notice("bad", h("b", null, "It did not finish. "), prose(sentence(found.failure)));
    if (found.disagreeing) return notice("bad", h("b", null, `${plural(found.disagreeing, "disagreement")}. `), compared);
    if (found.unreachable.size) return notice("warn", h("b", null, "What could be compared agrees. "), compared);
    return notice("good", h("b", null, "Everything agrees. "), compared);
  };
  return card({
    title: "Verification",
    about: "Compares the metadata, the brokers, the replicas' bytes and the groups' offsets. It reads every log.",
    tools: button("Verify", run, { isOff: found.state === "running" }),
  },
  found.state !== "idle" && h("div.padded.stack", null,
    outcome(),
    partial([...found.unreachable.values()]),
    found.setAside > 0 && notice("info", prose(`Brokers have set aside ${plural(found.setAside, "path")}. \`highwater cluster verify\` lists them.`))),
  h("ul.troubles", null, found.disagreements.map(({ detail, topic, partition, group_id }) =>
    item("bad", "Disagreement", h("h3", null, text(sentence(detail))), h("p.links", null,
      topic !== null && partition !== null && partitionLink(topic, partition), group_id !== null && groupLink(group_id))))));
}

export function doctorPage() {
  const query = api.doctor();
  const about = ["Weak spots in how the cluster is set up, each with its fix.", query.atMs && ` Checked at ${clock(query.atMs)}.`];
  const content = [
    pageHead({ title: "Doctor", about, actions: button("Check again", refresh) }),
    loaded(query, ({ findings, checked, unreachable }) => [
      partial(unreachable),
      findings.length
        ? card({ title: "Findings" }, h("ul.troubles", null, findings.map(({ severity, summary, fix }) =>
          item(TONES[severity], capital(severity), h("h3", null, prose(sentence(summary))), h("p", null, prose(sentence(fix)))))))
        : notice("good", h("b", null, "Nothing to fix.")),
      card({ title: "What was checked" }, h("ul.troubles.brief", null, checked.map(({ check, summary }) => {
        const isClean = !findings.some((it) => it.check === check);
        return item(isClean ? "good" : "info", isClean ? "Passed" : "Has findings", h("b", null, `${capital(check)}: `), prose(summary));
      }))),
    ]),
    verifyCard(),
  ];
  return { title: "Doctor", content };
}
