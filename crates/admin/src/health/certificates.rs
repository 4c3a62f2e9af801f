//! The certificates that will soon expire, on any node.

use highwater_common::{NodeId, Timestamp};

use super::catalog::{self, CERTIFICATE_EXPIRING};
use crate::report::{Condition, Node, Trouble};
use crate::words::span;
use crate::{Inspect, peers};

/// Less than what tools that renew by themselves leave, so that only one that has failed is reported.
const NOTICE_MS: i64 = 14 * 86_400_000;

/// The nodes that are no brokers, and so tell no condition. They are asked only where this one has TLS.
pub(crate) async fn others(node: &impl Inspect) -> Vec<Node> {
    let own = node.node();
    if own.certificates.is_empty() {
        return Vec::new();
    }
    let (mut others, brokers) = (peers::nodes(node).await, peers::brokers(node));
    others.retain(|peer| brokers.iter().all(|broker| broker.id != peer.id));
    let (answers, _) = peers::ask(node, &others, "/api/v1/node", async { Ok(own) }).await;
    answers.into_iter().map(|(_, said)| said).collect()
}

/// One for each node, of the certificate that expires first.
pub(crate) fn troubles(conditions: &[(NodeId, Condition)], others: &[Node], now: Timestamp) -> Vec<Trouble> {
    let of = |node: &Node| {
        let first = node.certificates.iter().map(|it| it.expires_at_ms).min().filter(|at| at - now.0 < NOTICE_MS)?;
        let listeners = node.certificates.iter().filter(|it| it.expires_at_ms == first).map(|it| it.listener.as_str());
        let time = span(first.abs_diff(now.0) / 1000);
        let when = if first > now.0 { format!("expires in about {time}") } else { format!("expired about {time} ago") };
        let (id, listeners) = (node.node_id, Vec::from_iter(listeners).join(", "));
        let is_broker = node.roles.iter().any(|role| role == "broker");
        let evidence = if is_broker { catalog::broker(NodeId(id)) } else { catalog::quorum(Some(id)) };
        Some(CERTIFICATE_EXPIRING.one(format!("the certificate of node {id} for {listeners} {when}"), evidence))
    };
    conditions.iter().map(|(_, condition)| &condition.node).chain(others).filter_map(of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Certificate;

    #[test]
    fn a_certificate_is_reported_from_two_weeks_before_it_expires() {
        let summary = |days: i64| {
            let expiring = |(listener, days): (&str, i64)| Certificate {
                listener: listener.into(),
                expires_at_ms: days * 86_400_000,
            };
            let certificates = [("admin", days), ("OUTSIDE", 90), ("CONTROLLER", days)].map(expiring).into();
            let node = Node { node_id: 2, certificates, ..Node::default() };
            troubles(&[], &[node], Timestamp(0)).pop().map(|trouble| trouble.summary)
        };
        assert_eq!(summary(14), None);
        assert_eq!(summary(13).unwrap(), "the certificate of node 2 for admin, CONTROLLER expires in about 13 days");
        assert!(summary(-3).unwrap().ends_with("expired about 3 days ago"));
    }
}
