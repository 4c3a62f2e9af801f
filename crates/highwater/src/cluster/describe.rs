//! `cluster describe`.

use anyhow::Result;
use highwater_admin::report::{self, PartitionCounts};
use highwater_common::AdminAddress;

use crate::output::{self, Output, or_dash};
use crate::target::Target;

pub async fn run(target: &Target, out: Output) -> Result<()> {
    let deadline = target.deadline();
    out.show(&target.reporter(deadline).await?.cluster(deadline).await?, cluster_text)
}

fn cluster_text(cluster: &report::Cluster) -> String {
    let url = |address: &Option<String>| {
        or_dash(address.as_ref().and_then(|it| it.parse().ok()).as_ref().map(AdminAddress::url))
    };
    let controllers = cluster.controllers.iter().map(|it| {
        let state = cluster.active_controller_id.map(|id| if id == it.node_id { "active" } else { "standby" });
        [it.node_id.to_string(), or_dash(state), or_dash(it.address.as_ref()), url(&it.admin_address)]
    });
    let brokers = cluster.brokers.iter().map(|it| {
        [
            it.node_id.to_string(),
            if it.fenced { "fenced" } else { "serving" }.to_owned(),
            or_dash(it.rack.as_ref()),
            it.replica_count.to_string(),
            it.leader_count.to_string(),
            output::list(it.listeners.iter().map(|listener| match &listener.name {
                Some(name) => format!("{name}://{}", listener.address),
                None => listener.address.clone(),
            })),
            url(&it.admin_address),
        ]
    });
    let PartitionCounts { total, offline, under_replicated, under_min_isr } = cluster.partitions;
    let under_min_isr = under_min_isr.map_or(String::new(), |count| format!(", {count} under min ISR"));
    format!(
        "Cluster     {}\nTopics      {}\n\
         Partitions  {total} ({offline} offline, {under_replicated} under-replicated{under_min_isr})\n\n{}\n\n{}{}",
        cluster.cluster_id,
        cluster.topic_count,
        output::table(["CONTROLLER", "STATE", "ADDRESS", "ADMIN"], controllers),
        output::table(["BROKER", "STATE", "RACK", "REPLICAS", "LEADS", "LISTENERS", "ADMIN"], brokers),
        output::gaps(&cluster.unreachable),
    )
}
