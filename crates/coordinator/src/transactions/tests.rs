//! Stories told to a shard of transactions, about one id.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_common::config::TransactionConfig;
use highwater_common::{LeaderEpoch, Offset, ProducerId, Timestamp};
use highwater_wire::batch::{BatchBuilder, Codec, batches};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::protocol::StrBytes;

use super::*;
use crate::limits::{ID_UNIT_BYTES, MAX_MARKER_WAIT, MAX_MARKER_WAITERS};
use crate::{Now, Producer, Replay, Ticket};

const ID: StrBytes = StrBytes::from_static_str("id");
const TIMEOUT: Duration = Duration::from_secs(60);

type Outcome = Result<Response, ResponseError>;

struct Driver {
    shard: Shard,
    config: TransactionConfig,
    now: Now,
    epoch: LeaderEpoch,
    log: Vec<(Bytes, Option<Bytes>)>,
    minted: i64,
    last_ticket: Ticket,
    replies: BTreeMap<Ticket, Outcome>,
    decisions: Vec<Decision>,
}

fn partitions(indexes: &[i32]) -> Partitions {
    Partitions::from([("t".into(), indexes.iter().copied().collect())])
}

fn init(held: Option<Producer>) -> Request {
    Request::Init { timeout_ms: TIMEOUT.as_millis() as i32, held }
}

fn end(producer: Producer, commits: bool) -> Request {
    Request::End { producer, commits, bumps_epoch: true }
}

fn next(producer: Producer) -> Producer {
    Producer { epoch: producer.epoch + 1, ..producer }
}

impl Driver {
    fn with(config: TransactionConfig) -> Self {
        let (now, epoch) = (Now { instant: Instant::now(), wall: Timestamp(1_700_000_000_000) }, LeaderEpoch(0));
        let shard = Loader::default().finish(config.clone(), epoch, Offset(0), now);
        let (log, minted, last_ticket, replies, decisions) = Default::default();
        Self { shard, config, now, epoch, log, minted, last_ticket, replies, decisions }
    }

    /// With a transaction that is open in partition 0.
    fn ongoing() -> (Self, Producer) {
        let mut driver = Self::with(TransactionConfig::default());
        let producer = driver.producer(init(None));
        driver.add(producer, &[0]).unwrap();
        (driver, producer)
    }

    fn act(&mut self, act: impl FnOnce(&mut Shard, Now, Ids) -> Effects) {
        let minted = &mut self.minted;
        let effects = act(&mut self.shard, self.now, &mut || Some(ProducerId(std::mem::replace(minted, *minted + 1))));
        self.log.extend(effects.records);
        self.decisions.extend(effects.decisions);
        effects
            .replies
            .into_iter()
            .for_each(|reply| assert!(self.replies.insert(reply.ticket, reply.response).is_none()));
    }

    fn send_as(&mut self, id: &StrBytes, request: Request) -> Ticket {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        self.act(|shard, now, mint| shard.handle(now, mint, id, ticket, request));
        ticket
    }

    /// `None` if the request waits.
    fn ask(&mut self, request: Request) -> Option<Outcome> {
        let ticket = self.send_as(&ID, request);
        self.replies.remove(&ticket)
    }

    /// Writes whatever markers the request has to wait for.
    fn producer(&mut self, request: Request) -> Producer {
        let ticket = self.send_as(&ID, request);
        if !self.replies.contains_key(&ticket) {
            self.mark();
        }
        let Some(Ok(Response::Producer(producer))) = self.replies.remove(&ticket) else {
            panic!("it names no producer")
        };
        producer
    }

    fn add(&mut self, producer: Producer, indexes: &[i32]) -> Outcome {
        self.ask(Request::Add(producer, partitions(indexes))).expect("it does not wait")
    }

    fn mark(&mut self) -> Decision {
        let decision = self.decisions.remove(0);
        self.act(|shard, now, mint| shard.marked(now, mint, &ID, decision.number));
        decision
    }

    fn state(&mut self) -> Transaction {
        let Some(Ok(Response::Described(state))) = self.ask(Request::Describe) else { panic!("it is not described") };
        *state
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { instant: self.now.instant + time, wall: Timestamp(self.now.wall.0 + time.as_millis() as i64) };
        while self.shard.next_deadline().is_some_and(|due| due <= self.now.instant) {
            self.act(|shard, now, _| shard.tick(now));
        }
    }

    fn fail_over(&mut self) {
        let (mut builder, mut loader) = (BatchBuilder::new(Codec::None), Loader::default());
        self.log.iter().for_each(|(key, value)| builder.push(self.now.wall, Some(key), value.as_deref(), &[]));
        batches(&builder.finish()).for_each(|batch| loader.replay_batch(&batch.unwrap()).unwrap());
        self.epoch.0 += 1;
        self.shard = loader.finish(self.config.clone(), self.epoch, Offset(self.log.len() as i64), self.now);
        self.decisions.clear();
        self.pass(Duration::ZERO);
    }

    /// Has the id's next producer start at `epoch`, as after that many transactions.
    fn at_epoch(epoch: i16) -> (Self, Producer) {
        let mut driver = Self::with(TransactionConfig::default());
        let producer = Producer { epoch, ..driver.producer(init(None)) };
        driver.log[0].1 = Some(Transaction { producer, ..driver.state() }.encode());
        driver.fail_over();
        driver.add(producer, &[0]).unwrap();
        (driver, producer)
    }
}

#[test]
fn a_new_coordinator_knows_every_partition_and_carries_out_what_was_decided() {
    let (mut driver, producer) = Driver::ongoing();
    driver.fail_over();
    driver.add(producer, &[1]).unwrap();
    assert_eq!(driver.producer(end(producer, true)), next(producer));
    let (before, lost) = (driver.state(), driver.decisions[0].clone());
    driver.fail_over();
    assert_eq!(driver.state(), before);
    assert_eq!(driver.producer(end(producer, true)), next(producer));
    let resumed = driver.mark();
    assert_eq!((resumed.partitions, resumed.marker.commits), (partitions(&[0, 1]), true));
    assert!(resumed.marker.coordinator_epoch > lost.marker.coordinator_epoch);
    assert_eq!(driver.state().phase, Phase::Complete { commits: true });
}

#[test]
fn markers_and_answers_wait_for_the_write_of_the_decision() {
    let (mut driver, producer) = Driver::ongoing();
    let effects = driver.shard.handle(driver.now, &mut || None, &ID, 9, end(producer, true));
    assert_eq!((effects.records.len(), effects.replies[0].after, effects.decisions[0].after), (1, 3, 3));
}

#[test]
fn word_of_an_earlier_decision_does_not_complete_a_later_one() {
    let (mut driver, producer) = Driver::ongoing();
    let producer = driver.producer(end(producer, true));
    let earlier = driver.mark();
    driver.add(producer, &[0]).unwrap();
    driver.producer(end(producer, false));
    driver.act(|shard, now, mint| shard.marked(now, mint, &ID, earlier.number));
    assert_eq!(driver.state().phase, Phase::Prepare { commits: false });
    assert!(driver.mark().number > earlier.number);
}

#[test]
fn the_next_transaction_waits_for_the_markers_but_not_for_long_and_not_in_a_crowd() {
    let (mut driver, producer) = Driver::ongoing();
    let add = Request::Add(driver.producer(end(producer, true)), partitions(&[1]));
    let tickets = [(); MAX_MARKER_WAITERS].map(|()| driver.send_as(&ID, add.clone()));
    assert_eq!((driver.replies.len(), driver.ask(add.clone())), (0, Some(Err(ConcurrentTransactions))));
    driver.pass(MAX_MARKER_WAIT);
    assert!(tickets.iter().all(|ticket| driver.replies[ticket] == Err(ConcurrentTransactions)));
    let ticket = driver.send_as(&ID, add);
    driver.mark();
    assert_eq!((driver.replies[&ticket].is_ok(), driver.state().partitions), (true, partitions(&[1])));
}

#[test]
fn a_timeout_outlasts_a_failover_and_fences_a_producer_that_may_then_come_back() {
    let (mut driver, producer) = Driver::ongoing();
    driver.pass(TIMEOUT / 2);
    driver.fail_over();
    driver.pass(TIMEOUT / 2);
    assert!(!driver.mark().marker.commits);
    assert_eq!(driver.add(producer, &[0]), Err(ProducerFenced));
    assert_eq!(driver.ask(end(producer, true)), Some(Err(ProducerFenced)));
    assert_eq!(driver.producer(init(Some(producer))), next(producer));
}

#[test]
fn a_zombie_cannot_come_back_once_another_producer_has_its_id() {
    let (mut driver, zombie) = Driver::ongoing();
    driver.pass(TIMEOUT);
    driver.producer(init(None));
    for request in [init(Some(zombie)), end(zombie, false), Request::Verify(zombie, partitions(&[0]))] {
        assert_eq!(driver.ask(request), Some(Err(ProducerFenced)));
    }
}

#[test]
fn a_bump_is_safe_to_retry_at_the_next_coordinator() {
    let (mut driver, producer) = Driver::ongoing();
    let bumped = driver.producer(init(Some(producer)));
    driver.fail_over();
    assert_eq!((driver.producer(init(Some(producer))), bumped), (next(producer), next(producer)));
}

#[test]
fn an_exhausted_epoch_brings_a_new_producer_id_however_the_transaction_ends() {
    let fresh = Producer { id: ProducerId(1), epoch: 0 };
    for way in 0..5 {
        let (mut driver, producer) = Driver::at_epoch(i16::MAX - 1);
        if way >= 3 {
            driver.pass(TIMEOUT);
        }
        let request =
            [end(producer, true), init(None), init(Some(producer)), end(producer, false), init(Some(producer))][way]
                .clone();
        assert_eq!(driver.ask(request.clone()), None);
        driver.fail_over();
        let marker = driver.mark().marker;
        assert_eq!((marker.producer_id, marker.producer_epoch), (producer.id, i16::MAX));
        assert_eq!(driver.producer(request.clone()), fresh);
        driver.fail_over();
        assert!(way == 1 || driver.producer(request) == fresh, "way {way} is not safe to retry");
        assert_eq!(
            (driver.add(producer, &[0]), driver.add(fresh, &[0]).is_ok()),
            (Err(InvalidProducerIdMapping), true)
        );
    }
}

#[test]
fn an_idle_id_expires_and_makes_room_and_a_long_one_counts_for_more() {
    let mut driver = Driver::with(TransactionConfig { max_ids: 2, max_partitions: 2, ..TransactionConfig::default() });
    let producer = driver.producer(init(None));
    assert_eq!(driver.add(producer, &[0, 1, 2]), Err(PolicyViolation));
    let long = StrBytes::from_string("x".repeat(ID_UNIT_BYTES + 1));
    let refused = driver.send_as(&long, init(None));
    driver.pass(driver.config.id_expiration);
    driver.fail_over();
    assert_eq!(driver.ask(Request::Describe), Some(Err(TransactionalIdNotFound)));
    let taken = driver.send_as(&long, init(None));
    assert_eq!((&driver.replies[&refused], driver.replies[&taken].is_ok()), (&Err(PolicyViolation), true));
}

#[test]
fn a_record_has_its_golden_bytes_and_no_part_of_one_is_read() {
    let (mut driver, producer) = Driver::ongoing();
    driver.producer(end(producer, true));
    let (key, Some(value)) = driver.log.pop().unwrap() else { panic!("it is a tombstone") };
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let fields = [
        "0001",                   // The version.
        "0000000000000000_0001",  // The producer and its epoch.
        "0000ea60_02",            // The timeout, and PrepareCommit.
        "02_0274_02_00000000_00", // Partition 0 of t.
        "0000018bcfe56800_0000018bcfe56800",
        "02_02_02_0002_904e_02_0000", // The client's version, and the epoch before.
    ];
    assert_eq!((hex(&key), hex(&value)), ("000000026964".into(), fields.concat().replace('_', "")));
    assert!((0..value.len()).all(|length| Transaction::decode(&value[..length]).is_err()));
}

#[test]
fn no_tick_writes_more_than_the_smallest_segment_takes() {
    let mut driver = Driver::with(TransactionConfig::default());
    for nth in 0..40 {
        let id = StrBytes::from_string(format!("{nth:032000}"));
        driver.act(|shard, now, mint| shard.handle(now, mint, &id, nth, init(None)));
    }
    let year = Duration::from_hours(365 * 24);
    let wall = Timestamp(driver.now.wall.0 + year.as_millis() as i64);
    let (later, mut removed) = (Now { instant: driver.now.instant + year, wall }, 0);
    while driver.shard.next_deadline().is_some() {
        let records = driver.shard.tick(later).records;
        assert!(records.iter().map(|(key, _)| key.len()).sum::<usize>() < 512 << 10);
        removed += records.len();
    }
    assert_eq!(removed, 40);
}
