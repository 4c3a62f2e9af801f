//! Puts a plan's moves in an order in which every disk keeps its headroom at every step.
//!
//! A move adds before it removes, so a partition is on its old and its new brokers at once for a while.

use crate::model::{At, Model, Obstacle};
use crate::{Impossible, explain};

pub(crate) struct Turn {
    pub part: usize,
    /// It fits only once the earlier moves have left the brokers that it copies to.
    pub waits_for_room: bool,
}

/// What copies nothing comes first. The rest keeps the order in which it was chosen, as far as there is room.
pub(crate) fn turns(model: &Model) -> Result<Vec<Turn>, Impossible> {
    let mut waiting = Vec::from_iter((0..model.parts.len()).filter(|part| model.parts[*part].is_in_plan()));
    waiting.sort_by_cached_key(|part| (model.parts[*part].added().next().is_some(), model.parts[*part].turn));
    let mut used = Vec::from_iter(model.at_first.iter().map(|tally| tally.grown));
    // As it is if no move has ended yet.
    let mut at_most = used.clone();
    let mut turns = Vec::with_capacity(waiting.len());
    let too_full = |used: &[u128], part: usize| -> Option<At> {
        let it = &model.parts[part];
        it.added().find(|at| used[*at] + u128::from(it.grown) > model.brokers[*at].limit)
    };
    while let Some(&first) = waiting.first() {
        let before = waiting.len();
        waiting.retain(|&part| {
            if too_full(&used, part).is_some() {
                return true;
            }
            turns.push(Turn { part, waits_for_room: too_full(&at_most, part).is_some() });
            let (it, grown) = (&model.parts[part], u128::from(model.parts[part].grown));
            it.added().for_each(|at| (used[at], at_most[at]) = (used[at] + grown, at_most[at] + grown));
            it.removed().for_each(|at| used[at] -= grown);
            false
        });
        if let Some(at) = too_full(&used, first).filter(|_| waiting.len() == before) {
            let (name, why) =
                (model.snapshot.partitions[first].name(), explain::obstacle(model, at, first, Obstacle::Headroom));
            return Err(Impossible(format!("{name} cannot be moved in any order: {why}")));
        }
    }
    Ok(turns)
}
