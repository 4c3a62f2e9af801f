use highwater_common::{NodeId, Offset, Timestamp};
use highwater_wire::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{ApiKey, DescribeClusterRequest, HeartbeatRequest};

use super::mock::{Fault, Mock, topic_id};
use super::{brief, generous};
use crate::*;

#[tokio::test]
async fn a_dead_or_silent_bootstrap_server_is_passed_over() {
    let (mut dead, mock) = (Mock::start().await, Mock::start().await);
    dead.kill(0).await;
    dead.fail(ApiKey::Metadata, [Fault::Ignore]);
    let cluster = Cluster::new([dead.address(0), dead.address(1), mock.address(0)], "test");
    let metadata = cluster.metadata(None, generous()).await.unwrap();
    assert_eq!(metadata.brokers[1], Broker { id: NodeId(1), address: mock.address(1), rack: None });
    assert_eq!([0, 1].map(|index| metadata.topics[0].leader(index).unwrap()), [NodeId(0), NodeId(1)]);
}

#[tokio::test]
async fn brokers_that_were_learnt_outlive_the_bootstrap_server() {
    let mut mock = Mock::start().await;
    let request = DescribeClusterRequest::default();
    assert_eq!(mock.cluster.call_any(&request, generous()).await.unwrap().controller_id.0, 0);
    mock.kill(0).await;
    assert_eq!(mock.cluster.call_any(&request, generous()).await.unwrap().controller_id.0, 1);
}

#[tokio::test]
async fn with_no_broker_the_error_names_an_address_and_the_cause() {
    let mut mock = Mock::start().await;
    mock.kill(0).await;
    let error = mock.cluster.metadata(None, brief()).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot connect to {}: Connection refused", mock.address(0))), "{error}");
    assert!(matches!(Cluster::new([], "test").metadata(None, generous()).await, Err(Error::NoBootstrap)));
}

#[tokio::test]
async fn an_unknown_topic_is_an_answer() {
    let mock = Mock::start().await;
    let error = mock.cluster.topic("other", generous()).await.unwrap_err();
    let expected = format!("{} could not describe topic \"other\": UnknownTopicOrPartition", mock.address(0));
    assert_eq!(error.to_string(), expected);
}

#[tokio::test]
async fn creation_is_retried_only_while_it_can_succeed() {
    let mock = Mock::start().await;
    let topic = NewTopic { name: "t".into(), partitions: Some(2), ..NewTopic::default() };
    mock.fail(ApiKey::CreateTopics, [Fault::Refuse(NotController), Fault::HangUp]);
    let created = mock.cluster.create_topic(&topic, generous()).await.unwrap();
    assert_eq!((created.id, created.partitions), (topic_id(), 2));

    mock.fail(ApiKey::CreateTopics, [Fault::Refuse(InvalidConfig)]);
    let error = mock.cluster.create_topic(&topic, generous()).await.unwrap_err().to_string();
    assert!(error.ends_with(r#"could not create topic "t": InvalidConfig (no \u{1b}[31mway)"#), "{error}");
}

#[tokio::test]
async fn requests_take_the_form_of_old_and_new_versions() {
    for old in [false, true] {
        let mock = Mock::start().await;
        (mock.world().old, mock.world().coordinator) = (old, 1);
        mock.cluster.delete_topic("t", generous()).await.unwrap();
        assert!(mock.cluster.delete_topic("other", generous()).await.unwrap_err().is_unknown_topic());
        assert_eq!(mock.cluster.topic_configs("t", generous()).await.unwrap()[0].source, ConfigSource::Topic);
        let answer = mock.cluster.call_coordinator("g", &HeartbeatRequest::default(), generous()).await.unwrap();
        assert_eq!(answer.error_code, 0);
    }
}

#[tokio::test]
async fn a_coordinator_is_retried_while_it_moves_or_loads() {
    let mock = Mock::start().await;
    let codes = [NotCoordinator, CoordinatorLoadInProgress, RebalanceInProgress];
    mock.fail(ApiKey::Heartbeat, codes.map(Fault::Refuse));
    let answer = mock.cluster.call_coordinator("g", &HeartbeatRequest::default(), generous()).await.unwrap();
    assert_eq!(answer.error_code, RebalanceInProgress.code());
}

#[tokio::test]
async fn a_node_is_found_by_its_id_from_any_task() {
    let mock = Mock::start().await;
    let calls = [0, 1, 9].map(|id| {
        let (cluster, deadline) = (mock.cluster.clone(), if id == 9 { brief() } else { generous() });
        tokio::spawn(async move { cluster.call_node(NodeId(id), &DescribeClusterRequest::default(), deadline).await })
    });
    let [first, second, absent] = calls;
    assert_eq!((first.await.unwrap().unwrap().controller_id.0, second.await.unwrap().unwrap().controller_id.0), (0, 1));
    assert!(matches!(absent.await.unwrap(), Err(Error::UnknownNode(NodeId(9)))));
}

#[tokio::test]
async fn offsets_are_listed_by_each_leader_through_an_election() {
    let mock = Mock::start().await;
    for time in [100, 200] {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(Timestamp(time), None, None, &[]);
        mock.world().logs[1].append(builder.finish()).unwrap();
    }
    mock.fail(ApiKey::ListOffsets, [NotLeaderOrFollower, OffsetNotAvailable].map(Fault::Refuse));
    for (query, expected) in [
        (OffsetQuery::Latest, [Some(0), Some(2)]),
        (OffsetQuery::Earliest, [Some(0), Some(0)]),
        (OffsetQuery::At(Timestamp(150)), [None, Some(1)]),
    ] {
        let listed = mock.cluster.list_offsets("t", None, query, generous()).await.unwrap();
        assert_eq!(listed.iter().map(|one| one.offset).collect::<Vec<_>>(), expected.map(|at| at.map(Offset)));
    }
    let error = mock.cluster.list_offsets("t", Some(&[2]), OffsetQuery::Latest, generous()).await.unwrap_err();
    assert_eq!(error.to_string(), "topic \"t\" has no partition 2: it has 2, numbered from 0");
}
