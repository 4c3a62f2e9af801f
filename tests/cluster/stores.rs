//! What the stories about storage share: keyed records in the first partition, live settings, and a broker's metrics.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use highwater_client::{ConfigResource, Consumer, ConsumerOptions, Message, Outcome, Producer, ProducerOptions};
use highwater_common::{NodeId, Offset};

use crate::scene::{PATIENCE, Scene, TOPIC, deadline, until};

/// A record's offset, key and value.
pub type Stored = (i64, String, Option<String>);

/// `count` records of `bytes` each, with the keys `k0`, `k1` and so on.
pub fn filler(count: usize, bytes: usize) -> Vec<(String, Option<String>)> {
    (0..count).map(|nth| (format!("k{nth}"), Some("x".repeat(bytes)))).collect()
}

impl Scene {
    pub async fn set(&self, through: NodeId, settings: &[(&str, &str)]) {
        let changes = Vec::from_iter(settings.iter().map(|(key, value)| (key.to_string(), Some(value.to_string()))));
        let topic = ConfigResource::Topic(TOPIC.into());
        self.client_of(through).alter_configs(&topic, &changes, false, deadline()).await.unwrap();
    }

    pub async fn write(&self, through: NodeId, records: &[(String, Option<String>)]) {
        self.write_to(through, 0, records).await;
    }

    /// Writes a batch for each record, and waits until all are acknowledged.
    pub async fn write_to(&self, through: NodeId, index: i32, records: &[(String, Option<String>)]) {
        let options = ProducerOptions { delivery_timeout: PATIENCE, ..Default::default() };
        let producer = Producer::open(&self.client_of(through), TOPIC, options).await.unwrap();
        for (key, value) in records {
            let (key, value) = (Some(key.as_bytes()), value.as_deref().map(str::as_bytes));
            let outcome = producer.send(Message { partition: Some(index), key, value, ..Default::default() }).await;
            let outcome = outcome.unwrap().await;
            assert!(matches!(outcome, Outcome::Acknowledged(_)), "{outcome:?}");
        }
    }

    /// All that a consumer reads from `from` on.
    pub async fn read_from(&self, through: NodeId, from: i64) -> Vec<Stored> {
        let options =
            ConsumerOptions { max_wait: Duration::from_millis(10), retry_for: PATIENCE, ..Default::default() };
        let mut consumer = Consumer::open(&self.client_of(through), TOPIC, options).await.unwrap();
        consumer.assign(0, Offset(from)).unwrap();
        let (mut found, deadline) = (Vec::new(), deadline());
        let text = |bytes: bytes::Bytes| String::from_utf8(bytes.into()).unwrap();
        while consumer.high_watermark(0).is_none_or(|end| consumer.position(0) < Some(end)) {
            assert!(Instant::now() < deadline, "the partition cannot be read past {:?}", consumer.position(0));
            let records = consumer.poll(Instant::now() + Duration::from_millis(200)).await.unwrap();
            found.extend(
                records.into_iter().map(|it| (it.offset.0, it.key.map(text).unwrap_or_default(), it.value.map(text))),
            );
        }
        found
    }

    /// The sum of the series of one name whose labels contain `label`.
    pub fn metric(&self, node: NodeId, name: &str, label: &str) -> f64 {
        let (mut stream, mut page) = (TcpStream::connect(self.node(node).admin.to_string()).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        let is_wanted = |series: &str| series.split('{').next() == Some(name) && series.contains(label);
        let series = page.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(series, _)| is_wanted(series));
        series.map(|(_, value)| value.parse::<f64>().unwrap()).sum()
    }

    pub async fn metric_until(&self, node: NodeId, name: &str, label: &str, holds: impl Fn(f64) -> bool) {
        until(&format!("{name} of node {node} is as expected"), async || {
            Some(self.metric(node, name, label)).filter(|value| !holds(*value)).map_or(Ok(()), Err)
        })
        .await
    }

    pub fn log_start(&self, broker: NodeId) -> i64 {
        self.metric(broker, "kafka_log_log_logstartoffset", TOPIC) as i64
    }
}
