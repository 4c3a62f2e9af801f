//! ACLs, users, quotas and the cluster's caps.

use highwater_common::authorize::{Acl, AclFilter, Operation, Pattern, Permission, ResourceType};
use highwater_common::config::LiveConfig;
use highwater_common::control::{AlterQuotas, AlterUsers, CreateAcls, DeleteAcls, QuotaChange};
use highwater_common::quota::{Entity, QuotaKind};
use highwater_common::users::{Credential, ScramHash, Users};

use super::*;

fn acl(name: &str) -> Acl {
    Acl {
        resource_type: ResourceType::Topic,
        pattern: Pattern::Literal,
        name: name.into(),
        principal: "User:ann".into(),
        host: "*".into(),
        operation: Operation::Read,
        permission: Permission::Allow,
    }
}

#[test]
fn a_repeated_deletion_gives_the_first_answer_and_spares_an_acl_created_since() {
    let mut cluster = Cluster::of(1);
    let created = cluster.decider.create_acls(&CreateAcls { acls: vec![acl("a"), acl(""), acl("a"), acl("b")] });
    assert_eq!(Vec::from_iter(created.iter().map(Result::is_ok)), [true, false, true, true]);
    let delete = DeleteAcls { request: cluster.mint(), filters: vec![acl("a").into(), AclFilter::default()] };
    let deleted = cluster.decider.delete_acls(&delete);
    assert_eq!(deleted, [Ok(vec![acl("a")]), Ok(vec![acl("a"), acl("b")])]);
    cluster.decider.create_acls(&CreateAcls { acls: vec![acl("a")] });
    assert_eq!(cluster.decider.delete_acls(&delete), deleted);
    assert_eq!(Vec::from_iter(cluster.image().access().acls.iter().cloned()), [acl("a")]);
}

#[test]
fn a_first_user_that_was_deleted_does_not_come_back_with_the_next_controller() {
    let (mut cluster, hash) = (Cluster::of(1), ScramHash::Sha256);
    let credential = Credential { iterations: 4096, salt: vec![1], stored_key: vec![2], server_key: vec![3] };
    let first = Users::from([("ann".into(), [(hash, credential)].into())]);
    cluster.decider.add_first_users(&first);
    assert_eq!(cluster.image().access().users, first);
    let delete = AlterUsers { request: cluster.mint(), changes: vec![("ann".into(), hash, None); 2] };
    let mut answers = cluster.decider.alter_users(&delete);
    assert_eq!((reason(answers.remove(1)), answers), (Reason::ResourceNotFound, vec![Ok(())]));
    cluster.decider.add_first_users(&first);
    assert!(cluster.image().access().users.is_empty());
}

#[test]
fn one_wrong_quota_keeps_all_of_its_entitys_from_changing() {
    let (mut cluster, entity) = (Cluster::of(1), Entity::of([("user", None)]).unwrap());
    let mut alter = |kind, rate: f64| {
        let rates = vec![(QuotaKind::ProduceBytes, 5.0.try_into().ok()), (kind, rate.try_into().ok())];
        let changes = vec![QuotaChange { entity: entity.clone(), rates }];
        let answer = cluster.decider.alter_quotas(&AlterQuotas { changes, validate_only: false }).remove(0);
        (answer.is_ok(), cluster.image().access().quotas.all().len())
    };
    for (kind, rate) in [(QuotaKind::Connections, 1.0), (QuotaKind::FetchBytes, 1.5), (QuotaKind::ProduceBytes, 1.0)] {
        assert_eq!(alter(kind, rate), (false, 0), "{kind:?}");
    }
    assert_eq!(alter(QuotaKind::Mutations, 1.5), (true, 1));
}

#[test]
fn the_cluster_takes_topics_and_partitions_up_to_its_caps() {
    let mut cluster = Cluster::of(1);
    let (topics, partitions) = (cluster.image().topic_count(), cluster.image().partition_count());
    cluster.decider.live = LiveConfig { max_topics: topics + 2, max_partitions: partitions + 5, ..Default::default() };
    cluster.create("a", placed(3, 1)).unwrap();
    assert!(cluster.create("b", placed(3, 1)).unwrap_err().message.contains("cluster.max.partitions"));
    cluster.create("b", placed(1, 1)).unwrap();
    assert!(cluster.create("c", placed(1, 1)).unwrap_err().message.contains("cluster.max.topics"));
}
