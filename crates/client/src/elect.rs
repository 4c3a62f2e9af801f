//! Asks for leader elections. Any broker takes the request, and passes it on to the controller.

use std::collections::BTreeMap;

use highwater_common::control::Election;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use tokio::time::Instant;

use crate::backoff::{Backoff, server_timeout_ms};
use crate::error::Asked;
use crate::{Cluster, Error, text};

/// By topic and partition: whether a leader was elected, or none had to be.
pub type Elected = BTreeMap<(String, i32), Result<bool, Error>>;

impl Cluster {
    /// Elects in the given partitions, or in all that need it. One whose replicas have yet to report their logs is
    /// asked for again until the deadline. If an answer is lost, the retry can find that no election is needed.
    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: Option<Vec<(String, i32)>>,
        deadline: impl Into<Instant>,
    ) -> Result<Elected, Error> {
        let deadline = deadline.into();
        let mut elected = self.elect_once(election, partitions.as_deref(), deadline).await?;
        let mut backoff = Backoff::until(deadline);
        loop {
            let failed = elected.iter().filter_map(|(id, result)| Some((id.clone(), result.clone().err()?)));
            let (early, mut errors): (Vec<_>, Vec<_>) =
                failed.filter(|(_, error)| error.code() == Some(ResponseError::EligibleLeadersNotAvailable)).unzip();
            let Some(error) = errors.pop() else { return Ok(elected) };
            if backoff.after(error).await.is_err() {
                return Ok(elected);
            }
            match self.elect_once(election, Some(&early), deadline).await {
                Ok(again) => elected.extend(again),
                // The elections that have been held must still be told.
                Err(error) => elected.extend(early.into_iter().map(|id| (id, Err(error.clone())))),
            }
        }
    }

    async fn elect_once(
        &self,
        election: Election,
        partitions: Option<&[(String, i32)]>,
        deadline: Instant,
    ) -> Result<Elected, Error> {
        let topic = |run: &[(String, i32)]| {
            let indexes = run.iter().map(|(_, index)| *index).collect();
            TopicPartitions::default().with_topic(text(&run[0].0)).with_partitions(indexes)
        };
        let build = |_| {
            ElectLeadersRequest::default()
                .with_election_type((election == Election::Unclean).into())
                .with_topic_partitions(partitions.map(|all| all.chunk_by(|a, b| a.0 == b.0).map(topic).collect()))
                .with_timeout_ms(server_timeout_ms(deadline))
        };
        self.ask_any::<ElectLeadersRequest, _, _>(deadline, build, |address, response| {
            let results = response.replica_election_results.iter();
            let results = results.flat_map(|topic| topic.partition_result.iter().map(|result| (&topic.topic, result)));
            let why = results.clone().next().and_then(|(_, result)| result.error_message.as_deref());
            Asked(address, format_args!("elect leaders")).check(response.error_code, why)?;
            let judged = results.map(|(topic, result)| {
                let asked = Asked(address, format_args!("elect a leader"));
                let outcome = match asked.check(result.error_code, result.error_message.as_deref()) {
                    Err(error) if error.code() == Some(ResponseError::ElectionNotNeeded) => Ok(false),
                    outcome => outcome.map(|()| true),
                };
                ((topic.to_string(), result.partition_id), outcome)
            });
            Ok(judged.collect())
        })
        .await
    }
}
