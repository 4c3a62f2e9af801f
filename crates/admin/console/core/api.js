// The routes that the console reads, with their types. Each call keeps its answer fresh while the page makes it.

import { query } from "./query.js";
import { search } from "./route.js";
import { mayOnCluster } from "./session.js";

/** @import { Query } from "./query.js" */
/** @import { Params } from "./route.js" */

const SLOW = { everyMs: 5000 };

/** @param {string} name */
export const topicPath = (name) => `topics/${encodeURIComponent(name)}`;

/** The id goes in the query, since a browser drops `.` and `..` from a path. */
export const groupPath = (/** @type {string} */ id, rest = "", /** @type {Params} */ params = {}) =>
  `groups/-${rest}?id=${encodeURIComponent(id)}${search(params).replace("?", "&")}`;

/** @type {() => Query<Api.Node>} */
export const node = () => query("node");

/** @type {() => Query<Api.Cluster>} */
export const cluster = () => query("cluster", SLOW);

/** For what merely adorns a page, and is not asked for if it would be refused. @template T @param {() => Query<T>} ask */
export const ifPermitted = (ask) => (mayOnCluster("Describe") ? ask() : /** @type {Query<T>} */ ({}));

/** @type {() => Query<Api.Problems>} */
export const problems = () => query("problems");

/** @type {() => Query<Api.Diagnosis>} */
export const doctor = () => query("cluster/doctor", { everyMs: Infinity });

/** @type {(id: number) => Query<Api.CanStop>} */
export const canStop = (id) => query(`cluster/can-stop/${id}`, SLOW);

/** @type {(params: Params) => Query<Api.History>} */
export const history = (params) => query(`history${search(params)}`, SLOW);

/** @type {() => Query<Api.Brokers>} */
export const brokers = () => query("brokers");

/** @type {() => Query<Api.Quorum>} */
export const quorum = () => query("quorum");

/** @type {(owner: string) => Query<Api.Settings>} */
export const settings = (owner) => query(`${owner}/settings`, SLOW);

/** @type {(params: Params, slot?: string) => Query<Api.Topics>} */
export const topics = (params, slot) => query(`topics${search(params)}`, { slot });

/** @type {(name: string, params: Params) => Query<Api.Topic>} */
export const topic = (name, params) => query(`${topicPath(name)}${search(params)}`);

/** @type {(params: Params, slot?: string) => Query<Api.Groups>} */
export const groups = (params, slot) => query(`groups${search(params)}`, { slot });

/** @type {(id: string, params: Params) => Query<Api.Group>} */
export const group = (id, params) => query(groupPath(id, "", params), { slot: id });

/** @type {(id: string) => Query<Api.GroupHistory>} */
export const groupHistory = (id) => query(groupPath(id, "/history"), { ...SLOW, slot: id });

/** @type {(params: Params) => Query<Api.Transactions>} */
export const transactions = (params) => query(`transactions${search(params)}`);

/** @type {(params: Params) => Query<Api.EventPage>} */
export const events = (params) => query(`events${search(params)}`);

/** @type {() => Query<Api.BalanceStatus>} */
export const balance = () => query("balance");

/** @type {(params: Params) => Query<Api.Proposal>} */
export const plan = (params) => query(`balance/plan${search(params)}`, { everyMs: Infinity, slot: search(params) });

/** @type {(id: number) => Query<Api.Decommissioning>} */
export const decommission = (id) => query(`balance/decommission/${id}`);

/** @type {() => Query<Api.LatestPlan>} */
export const progress = () => query("balance/progress", { everyMs: 1000 });
