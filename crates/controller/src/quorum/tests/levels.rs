//! Feature levels that a release does not know.

use highwater_common::Timestamp;
use highwater_common::control::{AddVoter, Reason};
use highwater_common::metadata::{FEATURE_LEVEL, Record};
use highwater_common::{NodeId, codec};
use highwater_net::protocol::{PeerMessage, Response};

use super::{sole_voter, voter};
use crate::quorum::founding::Standing;
use crate::quorum::messages::Report;
use crate::quorum::{Decision, Obstacle, Quorum};
use crate::tests::reserve;

async fn set_level(quorum: &Quorum, level: u16) {
    let term = quorum.elected().await;
    let _ = quorum.propose(Decision::new(term, Timestamp(1), &[Record::SetFeatureLevel { level }])).await;
}

#[tokio::test]
async fn a_controller_stops_at_a_level_above_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let quorum = sole_voter(folder.path()).unwrap();
    let raise = async {
        set_level(&quorum, FEATURE_LEVEL + 1).await;
        std::future::pending().await
    };
    let fault = tokio::select! {
        Err(fault) = quorum.run() => fault.to_string(),
        never = raise => never,
    };
    assert!(fault.starts_with("the cluster is at feature level") && fault.ends_with("newer Highwater"), "{fault}");
}

#[tokio::test]
async fn a_controller_below_the_clusters_level_is_not_added() {
    let (port, address) = reserve();
    let listener = port.listen().unwrap();
    tokio::spawn(async move {
        let old = Report { voter: voter(2), listed: [].into(), standing: Standing::Blank, feature_level: 0 };
        let answer = |_: &_, _| std::future::ready(Response::to::<PeerMessage>(&Ok(codec::encode(&old).into())));
        highwater_net::serve(highwater_net::accept(&listener).await.0.into(), highwater_net::MAX_FRAME_BYTES, answer)
            .await
    });
    let folder = tempfile::tempdir().unwrap();
    let quorum = sole_voter(folder.path()).unwrap();
    let add = async {
        set_level(&quorum, FEATURE_LEVEL).await;
        quorum.add_voter(AddVoter { node: NodeId(2), address: Some(address) }).await
    };
    let outcome = tokio::select! {
        Err(fault) = quorum.run() => panic!("{fault}"),
        outcome = add => outcome,
    };
    assert!(matches!(&outcome, Err(Obstacle::Refused(it)) if it.reason == Reason::UnsupportedVersion), "{outcome:?}");
}
