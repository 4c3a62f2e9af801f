//! What each route needs of its caller: as much as the Kafka API that does the same. A route without a row is refused.

use highwater_common::authorize::Operation;
use highwater_common::authorize::Operation::*;
use hyper::Method;

use self::Need::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Nobody is asked who they are.
    Nothing,
    /// The session's own routes: they tell who the caller is, if anyone.
    Anyone,
    /// A login, where the listener has one. The answer holds only what the caller may describe.
    Login,
    Cluster(Operation),
    /// On the topic that the path names.
    Topic(Operation),
    /// On the group that the path or the query names.
    Group(Operation),
    /// Create on the cluster, or on the topic that the body names.
    NewTopic,
    /// The answer can name any topic or group: Describe on the cluster and on all of those, or a node's ClusterAction.
    Everything,
    /// [`Need::Everything`], or `admin.metrics.token`.
    Scraper,
}

pub(super) const TABLE: &[(&str, Need)] = &[
    ("GET /", Nothing),
    ("GET /console/{*path}", Nothing),
    ("GET /health/live", Nothing),
    ("GET /health/ready", Nothing),
    ("GET /health/in-sync", Nothing),
    ("GET /metrics", Scraper),
    ("GET /api/v1/session", Anyone),
    ("POST /api/v1/session", Anyone),
    ("DELETE /api/v1/session", Anyone),
    ("GET /api/v1/openapi.json", Login),
    ("GET /api/v1/events", Login),
    ("GET /api/v1/problems", Cluster(Describe)),
    ("GET /api/v1/history", Cluster(Describe)),
    ("GET /api/v1/cluster", Cluster(Describe)),
    ("GET /api/v1/cluster/health", Cluster(Describe)),
    ("GET /api/v1/cluster/can-stop/{node_id}", Everything),
    ("GET /api/v1/cluster/verify", Everything),
    ("GET /api/v1/cluster/doctor", Everything),
    ("POST /api/v1/cluster/elections", Cluster(Alter)),
    ("GET /api/v1/quorum", Cluster(Describe)),
    ("POST /api/v1/quorum/voters", Cluster(Alter)),
    ("DELETE /api/v1/quorum/voters/{node_id}", Cluster(Alter)),
    ("GET /api/v1/brokers", Cluster(Describe)),
    ("GET /api/v1/brokers/{id}/settings", Cluster(DescribeConfigs)),
    ("PATCH /api/v1/brokers/{id}/settings", Cluster(AlterConfigs)),
    ("GET /api/v1/topics", Login),
    ("POST /api/v1/topics", NewTopic),
    ("GET /api/v1/topics/{name}", Topic(Describe)),
    ("DELETE /api/v1/topics/{name}", Topic(Delete)),
    ("POST /api/v1/topics/{name}/partitions", Topic(Alter)),
    ("GET /api/v1/topics/{name}/settings", Topic(DescribeConfigs)),
    ("PATCH /api/v1/topics/{name}/settings", Topic(AlterConfigs)),
    ("GET /api/v1/topics/{name}/offsets", Topic(Describe)),
    ("GET /api/v1/topics/{name}/records", Topic(Read)),
    ("POST /api/v1/topics/{name}/records", Topic(Write)),
    ("POST /api/v1/topics/{name}/delete-records", Topic(Delete)),
    ("GET /api/v1/transactions", Login),
    ("GET /api/v1/groups", Login),
    ("GET /api/v1/groups/{id}", Group(Describe)),
    ("GET /api/v1/groups/{id}/history", Group(Describe)),
    // As for a commit, the route also asks for Read on each topic.
    ("POST /api/v1/groups/{id}/reset", Group(Read)),
    ("DELETE /api/v1/groups/{id}", Group(Delete)),
    // The answers to these changes can name any topic. Whoever may alter the cluster can grant itself any ACL.
    ("POST /api/v1/balance/apply", Cluster(Alter)),
    ("POST /api/v1/balance/cancel", Cluster(Alter)),
    ("POST /api/v1/balance/decommission/{node_id}", Cluster(Alter)),
    ("DELETE /api/v1/balance/decommission/{node_id}", Cluster(Alter)),
    ("POST /api/v1/balance/replication-factor", Cluster(Alter)),
    ("PUT /api/v1/balance/automatic", Cluster(AlterConfigs)),
    ("GET /api/v1/balance", Everything),
    ("GET /api/v1/balance/snapshot", Everything),
    ("GET /api/v1/balance/plan", Everything),
    ("GET /api/v1/balance/progress", Everything),
    ("GET /api/v1/balance/decommission/{node_id}", Everything),
    ("GET /api/v1/node", Login),
    ("GET /api/v1/node/replicas/{topic_id}", Everything),
    ("GET /api/v1/node/readers/{topic_ids}", Everything),
    ("GET /api/v1/node/groups/{id}", Everything),
    ("GET /api/v1/node/groups/{id}/history", Everything),
    ("GET /api/v1/node/holdings", Everything),
    ("GET /api/v1/node/set-aside", Everything),
    // A checksum of one short record tells what the record is.
    ("GET /api/v1/node/checksum/{topic_id}/{partition}", Cluster(ClusterAction)),
    ("GET /api/v1/node/condition", Everything),
    ("GET /api/v1/node/load", Everything),
    ("GET /api/v1/node/load/topics", Everything),
    ("GET /api/v1/node/standings", Everything),
    ("GET /api/v1/node/history", Everything),
];

/// `route` is a path as the router has it, with its parameters' names.
pub(crate) fn need_of(method: &Method, route: &str) -> Option<Need> {
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    TABLE.iter().find(|(row, _)| row.split_once(' ') == Some((method, route))).map(|(_, need)| *need)
}

impl Need {
    /// For the description of the API. `None` if the route is public.
    pub fn in_words(self) -> Option<String> {
        const EVERYTHING: &str = "Describe on the cluster, on every topic and on every group";
        Some(match self {
            Nothing | Anyone => return None,
            Login => "a login".into(),
            Cluster(operation) => format!("{operation} on the cluster"),
            Topic(operation) => format!("{operation} on the topic"),
            Group(operation) => format!("{operation} on the group"),
            NewTopic => "Create on the topic or on the cluster".into(),
            Everything => EVERYTHING.into(),
            Scraper => format!("admin.metrics.token, or {EVERYTHING}"),
        })
    }
}
