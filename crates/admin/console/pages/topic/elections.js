// Elections by hand. Each is tried as a dry run first, and the dialog shows what that found.

import * as api from "../../core/api.js";
import { h, redraw } from "../../core/dom.js";
import { count, plural, times } from "../../core/format.js";
import { request } from "../../core/http.js";
import { prose, text } from "../../core/text.js";
import { openForm } from "../../parts/dialog.js";
import { invalid } from "../../parts/fields.js";
import { loaded, notice } from "../../parts/states.js";
import { shortList } from "../../parts/table.js";

/** @param {object} election */
function dryRun(election) {
  /** @type {import("../../core/query.js").Query<Api.Elections>} */
  const preview = {};
  request("POST", "cluster/elections", { ...election, dry_run: true })
    .then((data) => (preview.data = data), (failure) => (preview.failure = failure))
    .finally(redraw);
  return preview;
}

/** @param {object} election */
async function elect(election) {
  /** @type {Api.Elections} */
  const { partitions } = await request("POST", "cluster/elections", election);
  const [elected, failed] = [partitions.filter((it) => it.elected), partitions.filter((it) => it.error)];
  const done = `${plural(elected.length, "partition has", "partitions have")} a new leader`;
  if (failed.length) throw invalid(`${done}, and ${count(failed.length)} failed. ${failed[0].topic}-${failed[0].partition}: ${failed[0].error}`);
  return `${done}.`;
}

/** @param {string} [topic] Without it, every topic. */
export function electPreferred(topic) {
  const election = { kind: "preferred", topic };
  const preview = dryRun(election);
  const movable = () => preview.data?.partitions.filter((it) => !it.error) ?? [];
  openForm({
    title: () => "Elect preferred leaders",
    body: () => loaded(preview, ({ partitions }) => {
      const effect = topic ? undefined : api.balance().data?.preferred_election;
      const stuck = partitions.filter((it) => it.error);
      return [
        !partitions.length && notice("good", "Every partition is led by its preferred replica already."),
        movable().length > 0 && shortList(["Partition", "New leader"], movable(), (it) => [text(`${it.topic}-${it.partition}`), it.leader_id]),
        stuck.length > 0 && notice("warn", `${plural(stuck.length, "partition")} cannot move: `, prose(stuck[0].error ?? "")),
        effect?.effect === "hurts" && notice("warn",
          `The busiest broker would go from ${times(effect.outbound_now)} to ${times(effect.outbound_after)} the mean outbound load.`),
      ];
    }),
    verb: "Elect",
    isReady: () => movable().length > 0,
    submit: () => elect(election),
  });
}

/** @param {string} topic @param {number} partition */
export function electUnclean(topic, partition) {
  const election = { kind: "unclean", topic, partition };
  const preview = dryRun(election);
  openForm({
    title: () => ["Force a leader for ", text(`${topic}-${partition}`), "?"],
    body: () => loaded(preview, ({ losses: [loss] }) => {
      if (!loss) return notice("good", "It has a leader again.");
      if (!loss.live.length) return notice("warn", "No replica is up, so none can be made leader.");
      return [
        h("p", null, `No replica that is up is known to hold every committed record. Bringing back broker ${loss.waiting_for.join(", ")} loses nothing.`),
        shortList(["Replica that is up", "Log end"], loss.live, (it) => [`Broker ${it.node_id}`, count(it.log_end_offset)]),
        notice("bad", "Acknowledged records", loss.may_lose_from !== null && ` from offset ${count(loss.may_lose_from)} on`, " may be lost for good."),
      ];
    }),
    verb: "Accept the loss and elect",
    isDestructive: true,
    typeToConfirm: topic,
    isReady: () => !!preview.data?.losses[0]?.live.length,
    submit: () => elect({ ...election, accept_data_loss: true }),
  });
}
