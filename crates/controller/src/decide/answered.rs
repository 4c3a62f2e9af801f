//! The answers to recent requests, so that a repeat neither fails nor undoes what was done since.
//!
//! They are not in the log: a repeat that reaches another controller is decided afresh.

use std::collections::{BTreeMap, VecDeque};

use highwater_common::control::Refusal;
use uuid::Uuid;

/// How many answers are kept. The latest request's are kept whatever their number.
const ANSWERS_REMEMBERED: usize = 10_000;

type Answers<T> = Vec<Result<T, Refusal>>;

pub(super) struct Answered<T> {
    answers: BTreeMap<Uuid, Answers<T>>,
    order: VecDeque<Uuid>,
    total: usize,
}

impl<T: Clone> Answered<T> {
    pub(super) fn new() -> Self {
        Self { answers: BTreeMap::new(), order: VecDeque::new(), total: 0 }
    }

    pub(super) fn recall(&self, request: Uuid) -> Option<Answers<T>> {
        self.answers.get(&request).cloned()
    }

    /// Gives `answers` back.
    pub(super) fn remember(&mut self, request: Uuid, answers: Answers<T>) -> Answers<T> {
        if answers.is_empty() {
            return answers;
        }
        self.total += answers.len();
        while self.total > ANSWERS_REMEMBERED
            && let Some(oldest) = self.order.pop_front()
        {
            self.total -= self.answers.remove(&oldest).map_or(0, |answers| answers.len());
        }
        self.order.push_back(request);
        self.answers.insert(request, answers.clone());
        answers
    }
}
