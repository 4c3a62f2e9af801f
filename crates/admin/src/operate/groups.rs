//! Resets the offsets of a group without members, or deletes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use highwater_client::{self as client, Cluster, Commits, OffsetQuery};
use highwater_common::metadata::check_topic_name;
use highwater_common::{Offset, Timestamp};
use kafka_protocol::ResponseError;

use crate::AdminError;
use crate::report::{GroupDeleted, NewOffset, OffsetsReset, ResetOffsets, ResetTo, TopicChoice};
use crate::words::count;

/// The offsets of a group without members, or `None` if there is no such group.
pub async fn idle_commits(kafka: &Cluster, id: &str, deadline: Instant) -> Result<Option<Commits>, AdminError> {
    let Some(group) = kafka.group(id, deadline).await? else { return Ok(None) };
    if let Some(first) = group.members.first() {
        let (members, client, host) =
            (count(group.members.len(), "member"), &first.client_id, first.host.escape_debug());
        return Err(AdminError::Conflict(format!(
            "group {id:?} is active, with {members}, such as client {client:?} at {host}; stop its consumers first"
        )));
    }
    Ok(Some(kafka.committed(id, deadline).await?))
}

/// `commits` are those that [`idle_commits`] gave.
pub async fn delete(
    kafka: &Cluster,
    id: &str,
    commits: &Commits,
    deadline: Instant,
) -> Result<GroupDeleted, AdminError> {
    kafka.delete_group(id, deadline).await.map_err(|error| refusal(id, error))?;
    Ok(GroupDeleted { group_id: id.to_owned(), deleted: true, offset_count: commits.len() })
}

/// Works out each partition's new offset. It also gives the commits that it started from.
pub async fn plan_reset(
    kafka: &Cluster,
    id: &str,
    asked: &ResetOffsets,
    deadline: Instant,
) -> Result<(OffsetsReset, Commits), AdminError> {
    plan_reset_of(kafka, id, asked, |_| Ok(()), deadline).await
}

/// `admit` can refuse a topic before anything is asked about it.
pub(crate) async fn plan_reset_of(
    kafka: &Cluster,
    id: &str,
    ResetOffsets { to, topics, .. }: &ResetOffsets,
    admit: impl Fn(&str) -> Result<(), AdminError>,
    deadline: Instant,
) -> Result<(OffsetsReset, Commits), AdminError> {
    if matches!(to, ResetTo::Offset(..0) | ResetTo::TimeMs(..0)) {
        return Err(AdminError::Invalid("an offset or a time cannot be negative".into()));
    }
    topics.iter().try_for_each(|it| check_topic_name(&it.topic)).map_err(AdminError::Invalid)?;
    let found = idle_commits(kafka, id, deadline).await?;
    match &found {
        _ if !topics.is_empty() => {}
        None => return Err(AdminError::NotFound(format!("group {id:?} does not exist; choose a topic to create it"))),
        Some(commits) if commits.is_empty() => {
            return Err(AdminError::Invalid(format!("group {id:?} has no offsets; choose a topic")));
        }
        Some(_) => {}
    }
    let mut plan = OffsetsReset { group_id: id.to_owned(), creates_group: found.is_none(), ..OffsetsReset::default() };
    let commits = found.unwrap_or_default();
    for (topic, partitions) in scope(topics, &commits) {
        admit(&topic)?;
        let partitions = partitions.map(Vec::from_iter);
        plan.partitions.extend(moves(kafka, *to, &topic, partitions.as_deref(), &commits, deadline).await?);
    }
    Ok((plan, commits))
}

/// Commits the new offsets from outside the group.
pub async fn apply_reset(kafka: &Cluster, plan: &mut OffsetsReset, deadline: Instant) -> Result<(), AdminError> {
    let new = plan.partitions.iter().map(|it| ((it.topic.clone(), it.partition), Offset(it.new_offset))).collect();
    kafka.commit(&plan.group_id, &new, deadline).await.map_err(|error| refusal(&plan.group_id, error))?;
    plan.applied = true;
    Ok(())
}

/// The coordinator has the last word on whether a group is active.
fn refusal(id: &str, error: client::Error) -> AdminError {
    use ResponseError::{IllegalGeneration, NonEmptyGroup, RebalanceInProgress, UnknownMemberId};
    match error.code() {
        Some(NonEmptyGroup | UnknownMemberId | IllegalGeneration | RebalanceInProgress) => {
            AdminError::Conflict(format!("group {id:?} has become active; stop its consumers first"))
        }
        _ => AdminError::of_change(error),
    }
}

/// Each topic with its chosen partitions, or with `None` for all.
fn scope(topics: &[TopicChoice], commits: &Commits) -> BTreeMap<String, Option<BTreeSet<i32>>> {
    let committed = commits.keys().filter(|_| topics.is_empty());
    let committed =
        committed.map(|(topic, index)| TopicChoice { topic: topic.clone(), partitions: Some(vec![*index]) });
    let mut scope = BTreeMap::new();
    for TopicChoice { topic, partitions } in topics.iter().cloned().chain(committed) {
        match (scope.entry(topic).or_insert(Some(BTreeSet::new())), partitions) {
            (Some(all), Some(chosen)) => all.extend(chosen),
            (all, _) => *all = None,
        }
    }
    scope
}

async fn moves(
    kafka: &Cluster,
    to: ResetTo,
    topic: &str,
    partitions: Option<&[i32]>,
    commits: &Commits,
    deadline: Instant,
) -> Result<Vec<NewOffset>, AdminError> {
    let ask = async |query| match kafka.list_offsets(topic, partitions, query, deadline).await {
        Err(error) if error.is_unknown_topic() => Err(AdminError::NotFound(format!("topic {topic} does not exist"))),
        listed => Ok(BTreeMap::from_iter(listed?.into_iter().filter_map(|it| Some((it.partition, it.offset?.0))))),
    };
    // The end is read first, so that a record that arrives during the search by time is not skipped.
    let (starts, ends) = tokio::try_join!(ask(OffsetQuery::Earliest), ask(OffsetQuery::Latest))?;
    let at_time = match to {
        ResetTo::TimeMs(time) => ask(OffsetQuery::At(Timestamp(time))).await?,
        _ => BTreeMap::new(),
    };
    let bounds = starts.into_iter().filter_map(|(index, start)| Some((index, start, start.max(*ends.get(&index)?))));
    let moves = bounds.map(|(partition, start, end)| {
        let (new_offset, note) = match (to, at_time.get(&partition)) {
            (ResetTo::Offset(to), _) if to < start => (start, Some(format!("{to} is clamped to the log's start"))),
            (ResetTo::Offset(to), _) if to > end => (end, Some(format!("{to} is clamped to the log's end"))),
            (ResetTo::Offset(offset), _) | (ResetTo::TimeMs(_), Some(&offset)) => (offset, None),
            (ResetTo::TimeMs(_), None) => (end, Some("no record is that late, so the log's end".to_owned())),
            (ResetTo::Earliest, _) => (start, None),
            (ResetTo::Latest, _) => (end, None),
        };
        let old_offset = commits.get(&(topic.to_owned(), partition)).map(|offset| offset.0);
        let forward = old_offset.map(|old| new_offset - old.clamp(start, end));
        let (skipped, read_again) = (forward.map(|by| by.max(0)), forward.map(|by| (-by).max(0)));
        NewOffset { topic: topic.to_owned(), partition, old_offset, new_offset, skipped, read_again, note }
    });
    Ok(moves.collect())
}
