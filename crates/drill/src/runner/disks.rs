//! What a drill does to the contents of disks: records that only take room, and a byte that is flipped in a log.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Instant;

use highwater_admin::AdminClient;
use highwater_admin::events::EventFilter;
use highwater_client::{Message, NewTopic, Producer, ProducerOptions};
use highwater_common::Timestamp;

use super::probe::{Sight, sight};
use super::stage::Stage;
use super::{PATIENCE, TOPIC, Trouble, soon};
use crate::disk::bytes_under;
use crate::launcher::Node;
use crate::script::Damage;

const FILLER_RECORD_BYTES: usize = 16 << 10;
/// So much on each side of a flipped byte must be as it was, once that is repaired.
const SURROUNDING_BYTES: u64 = 1 << 20;

/// The size of a disk on which the node has `free_bytes` left.
pub fn capacity_leaving(node: &Node, free_bytes: u64) -> u64 {
    bytes_under(&node.data_dir) + free_bytes
}

/// A topic with a replica on every broker, whose records no ledger counts. Each has a name of its own.
#[derive(Clone, Copy, Default)]
pub struct Filler(u32);

impl Filler {
    pub fn name(self) -> String {
        format!("drill-filler-{}", self.0)
    }

    /// Stores a new one, and leaves this one as it is.
    pub async fn next(self, stage: &Stage, bytes: u64) -> Result<Self, Trouble> {
        let (next, client) = (Self(self.0 + 1), stage.client());
        let topic = NewTopic {
            name: next.name(),
            assignments: vec![Vec::from_iter(stage.brokers().map(|node| node.id))],
            configs: vec![("cleanup.policy".into(), "delete".into()), ("compression.type".into(), "producer".into())],
            ..Default::default()
        };
        client.create_topic(&topic, Instant::now() + PATIENCE).await?;
        let options = ProducerOptions { delivery_timeout: PATIENCE, ..Default::default() };
        let (producer, value) = (Producer::open(&client, &topic.name, options).await?, [b'x'; FILLER_RECORD_BYTES]);
        for _ in 0..bytes.div_ceil(FILLER_RECORD_BYTES as u64) {
            producer.send(Message { value: Some(&value), ..Default::default() }).await?;
            if producer.totals().first_error.is_some() {
                break;
            }
        }
        producer.flush().await.first_error.map_or(Ok(next), |error| Err(error.into()))
    }
}

/// One byte of one replica's log.
pub struct Flip {
    admin: AdminClient,
    partition: i32,
    chosen_at: Timestamp,
    segment: PathBuf,
    position: u64,
    /// The sound bytes around it, from `from` on.
    sound: Vec<u8>,
    from: u64,
}

impl Flip {
    /// Takes the middle of the largest segment, and changes nothing yet.
    pub fn choose(node: &Node, partition: i32) -> Result<Self, Trouble> {
        let files = fs::read_dir(node.data_dir.join(format!("{TOPIC}-{partition}"))).into_iter().flatten().flatten();
        let segments = files.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "log"));
        let largest = segments.filter_map(|path| Some((path.metadata().ok()?.len(), path))).max();
        let Some((size @ 1.., segment)) = largest else {
            return Err(Trouble::new(format!("node {} holds no record of {TOPIC}-{partition}", node.id)));
        };
        let (position, admin) = (size / 2, AdminClient::new(vec![node.admin.clone()]));
        let from = position.saturating_sub(SURROUNDING_BYTES);
        let mut sound = vec![0; (size.min(position + SURROUNDING_BYTES) - from) as usize];
        File::open(&segment)?.read_exact_at(&mut sound, from)?;
        Ok(Self { admin, partition, chosen_at: Timestamp::now(), segment, position, sound, from })
    }

    fn sound_byte(&self) -> u8 {
        self.sound[(self.position - self.from) as usize]
    }

    pub fn make(&self) -> Result<(), Trouble> {
        Ok(File::options().write(true).open(&self.segment)?.write_all_at(&[!self.sound_byte()], self.position)?)
    }

    /// The file decides. A repair must also be in the broker's timeline, where an operator would learn of it.
    pub async fn look(&self, wanted: Damage) -> Sight {
        let mut now = vec![0; self.sound.len()];
        File::open(&self.segment)?.read_exact_at(&mut now, self.from)?;
        let place = format!("byte {} of {}", self.position, self.segment.file_name().unwrap_or_default().display());
        if now != self.sound {
            let remains = now[(self.position - self.from) as usize] == !self.sound_byte();
            let seen = if remains { format!("{place} is flipped") } else { format!("the log differs around {place}") };
            return sight(remains && wanted == Damage::Remains, seen);
        }
        let filter = EventFilter {
            since: Some(self.chosen_at.0.to_string()),
            kind: Some("disk".into()),
            topic: Some(TOPIC.into()),
            partition: Some(self.partition),
            local: Some(true),
            ..Default::default()
        };
        match self.admin.events(&filter, soon()).await?.events.into_iter().find(|it| it.what.contains("repaired")) {
            Some(event) => sight(wanted == Damage::Repaired, format!("{place} is as it was: {}", event.what)),
            None => Err(Trouble::new(format!("{place} is as it was, and the timeline tells of no repair"))),
        }
    }
}
