//! A decision counts only in the term that it was made in.

use std::sync::Arc;

use highwater_common::config::Voter;
use highwater_common::disk::OsDisk;
use highwater_common::{ClusterId, MetadataOffset, NodeId, Timestamp};
use highwater_net::protocol::Fetched;

use super::{create_topic, voter};
use crate::quorum::{Decision, Deposed, Options, Quorum};

#[tokio::test]
async fn a_decision_that_commits_in_another_term_is_void() {
    let folder = tempfile::tempdir().unwrap();
    let quorum = Quorum::open(Options {
        disk: Arc::new(OsDisk),
        folder: folder.path().into(),
        cluster: ClusterId::random(),
        me: voter(1),
        admin: None,
        listed: vec![Voter { id: NodeId(1), address: "127.0.0.1:0".parse().unwrap() }],
        snapshot_after_bytes: u64::MAX,
    })
    .unwrap();
    let story = async {
        let term = quorum.elected().await;
        let decided_in = |term| Decision::new(term, Timestamp(0), &[create_topic("late")]);
        assert_eq!(quorum.propose(decided_in(term - 1)).await, Err(Deposed));

        // As when a proposal waits in openraft's queue while this controller loses one election and wins the next.
        let before = quorum.applied();
        quorum.raft.get().unwrap().client_write(decided_in(term - 1)).await.unwrap();
        assert_eq!(quorum.with_image(|image| image.topic_count()), 0);
        let nothing = Fetched::Commits { commits: Vec::new(), through: MetadataOffset(before.0 + 1) };
        assert_eq!(quorum.fetch(before).unwrap(), nothing);

        quorum.propose(decided_in(term)).await.unwrap();
        assert_eq!(quorum.with_image(|image| image.topic_count()), 1);
    };
    tokio::select! {
        Err(fault) = quorum.run() => panic!("{fault}"),
        () = story => quorum.close().await,
    }
}
