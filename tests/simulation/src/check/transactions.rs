//! Judges transactions: what their producers did and were told, against the markers in the committed logs.

use std::collections::BTreeMap;

use highwater_common::{Offset, PartitionId};

use super::ledger::Ledger;
use super::{Rule, Verdict, require};
use crate::message::{Actor, Call};

const NO_OFFSET: i64 = -1;

#[derive(Default)]
pub struct Transactions {
    all: Vec<Transaction>,
    /// Each producer's last call that ended a transaction, or began an epoch.
    moved_on: Vec<(Actor, u64)>,
}

#[derive(Debug)]
struct Transaction {
    id: String,
    /// What it commits for its group.
    offset: i64,
    acknowledged: Vec<(PartitionId, Offset)>,
    is_commit_asked: bool,
    is_commit_acknowledged: bool,
}

type Ledgers = BTreeMap<PartitionId, Ledger>;

impl Transaction {
    /// Whether each acknowledged write is committed, as far as its marker has come. Deleted topics have none.
    fn fates(&self, ledgers: &Ledgers) -> Vec<Option<bool>> {
        self.acknowledged.iter().filter_map(|(id, offset)| Some(ledgers.get(id)?.fate(*offset))).collect()
    }
}

impl Transactions {
    /// Gives the transaction's number.
    pub fn begun(&mut self, id: &str, offset: i64) -> usize {
        let (id, acknowledged) = (id.to_owned(), Vec::new());
        self.all.push(Transaction { id, offset, acknowledged, is_commit_asked: false, is_commit_acknowledged: false });
        self.all.len() - 1
    }

    pub fn written(&mut self, transaction: usize, partition: PartitionId, offset: Offset) {
        self.all[transaction].acknowledged.push((partition, offset));
    }

    pub fn commit_asked(&mut self, transaction: usize) {
        self.all[transaction].is_commit_asked = true;
    }

    pub fn commit_acknowledged(&mut self, transaction: usize) {
        self.all[transaction].is_commit_acknowledged = true;
    }

    pub fn moved_on(&mut self, call: Call) {
        self.moved_on.retain(|(caller, _)| *caller != call.caller);
        self.moved_on.push((call.caller, call.id));
    }

    /// Whether the call belongs to a transaction that its producer has left behind.
    pub fn is_outdated(&self, call: Call) -> bool {
        self.moved_on.iter().any(|&(caller, last)| caller == call.caller && call.id <= last)
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Once every transaction has ended.
    pub(super) fn check_atomic(&self, ledgers: &Ledgers) -> Verdict {
        self.all.iter().try_for_each(|it| {
            let fates = it.fates(ledgers);
            let all_are = |commits| fates.iter().all(|fate| *fate == Some(commits));
            let holds = (all_are(true) && it.is_commit_asked) || (all_are(false) && !it.is_commit_acknowledged);
            require(holds, Rule::TransactionIsAtomic, || format!("{it:?} has ended as {fates:?}"))
        })
    }

    /// A producer that has just taken its id must find the offset of its last transaction that committed.
    pub(super) fn check_fetched(&self, ledgers: &Ledgers, id: &str, offset: i64) -> Verdict {
        let has_committed = |it: &&Transaction| it.is_commit_asked && it.fates(ledgers).contains(&Some(true));
        let last = self.all.iter().rev().filter(|it| it.id == id).find(has_committed);
        require(offset == last.map_or(NO_OFFSET, |it| it.offset), Rule::TransactionIsAtomic, || {
            format!("the group of {id} is given offset {offset}, and the last commit is {last:?}")
        })
    }
}
