//! A decision counts only in the term that it was made in.

use highwater_common::{MetadataOffset, Timestamp};
use highwater_net::protocol::Fetched;

use super::{create_topic, sole_voter};
use crate::quorum::{Decision, Deposed};

#[tokio::test]
async fn a_decision_that_commits_in_another_term_is_void() {
    let folder = tempfile::tempdir().unwrap();
    let quorum = sole_voter(folder.path()).unwrap();
    let story = async {
        let term = quorum.elected().await;
        let decided_in = |term| Decision::new(term, Timestamp(0), &[create_topic("late")]);
        assert_eq!(quorum.propose(decided_in(term - 1)).await, Err(Deposed));

        // As when a proposal waits in openraft's queue while this controller loses one election and wins the next.
        let before = quorum.applied();
        quorum.raft.get().unwrap().client_write(decided_in(term - 1)).await.unwrap();
        assert_eq!(quorum.with_image(|image| image.topic_count()), 0);
        let nothing =
            Fetched::Commits { commits: Vec::new(), through: MetadataOffset(before.0 + 1), voters: quorum.voters() };
        assert_eq!(quorum.fetch(before).unwrap(), nothing);

        quorum.propose(decided_in(term)).await.unwrap();
        assert_eq!(quorum.with_image(|image| image.topic_count()), 1);
    };
    tokio::select! {
        Err(fault) = quorum.run() => panic!("{fault}"),
        () = story => quorum.close().await,
    }
}
