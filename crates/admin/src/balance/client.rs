//! The client of the balancing routes.

use std::time::Instant;

use highwater_balancer::{Proposal, Snapshot};
use highwater_common::NodeId;
use hyper::Method;

use super::report::*;
use crate::client::encoded;
use crate::{AdminClient, AdminError};

type Answer<T> = Result<T, AdminError>;

impl AdminClient {
    pub async fn balance(&self, deadline: Instant) -> Answer<BalanceStatus> {
        self.get("/api/v1/balance", deadline).await
    }

    pub async fn load_snapshot(&self, deadline: Instant) -> Answer<Snapshot> {
        self.get("/api/v1/balance/snapshot", deadline).await
    }

    pub async fn propose(&self, query: &PlanQuery, deadline: Instant) -> Answer<Proposal> {
        let PlanQuery { leaders_only, decommission, topic, replication_factor, bytes_per_second, growth_days } = query;
        let given = [
            decommission.map(|node| format!("&decommission={node}")),
            topic.as_ref().map(|topic| format!("&topic={}", encoded(topic))),
            replication_factor.map(|factor| format!("&replication_factor={factor}")),
            bytes_per_second.map(|rate| format!("&bytes_per_second={rate}")),
            growth_days.map(|days| format!("&growth_days={days}")),
        ];
        let given = String::from_iter(given.into_iter().flatten());
        self.get(&format!("/api/v1/balance/plan?leaders_only={leaders_only}{given}"), deadline).await
    }

    pub async fn apply_plan(&self, plan: &ApplyPlan, deadline: Instant) -> Answer<Started> {
        self.send(Method::POST, "/api/v1/balance/apply", plan, deadline).await
    }

    /// The running plan, or else the last.
    pub async fn plan_progress(&self, deadline: Instant) -> Answer<Option<PlanProgress>> {
        self.get("/api/v1/balance/progress", deadline).await.map(|latest: LatestPlan| latest.plan)
    }

    pub async fn cancel_plan(&self, deadline: Instant) -> Answer<LatestPlan> {
        self.send(Method::POST, "/api/v1/balance/cancel", &(), deadline).await
    }

    pub async fn set_automatic(&self, mode: &str, deadline: Instant) -> Answer<Automatic> {
        self.send(Method::PUT, "/api/v1/balance/automatic", &AutomaticMode { mode: mode.into() }, deadline).await
    }

    pub async fn decommission(&self, node: NodeId, pace: Pace, deadline: Instant) -> Answer<Started> {
        self.send(Method::POST, &format!("/api/v1/balance/decommission/{node}"), &pace, deadline).await
    }

    pub async fn decommissioning(&self, node: NodeId, deadline: Instant) -> Answer<Decommissioning> {
        self.get(&format!("/api/v1/balance/decommission/{node}"), deadline).await
    }

    pub async fn cancel_decommission(&self, node: NodeId, deadline: Instant) -> Answer<Decommissioning> {
        self.send(Method::DELETE, &format!("/api/v1/balance/decommission/{node}"), &(), deadline).await
    }

    pub async fn change_factor(&self, change: &ChangeFactor, deadline: Instant) -> Answer<Started> {
        self.send(Method::POST, "/api/v1/balance/replication-factor", change, deadline).await
    }
}
