//! Who is calling the admin listener, and what they may do there.
//!
//! `door` finds out who it is, `table` says what each route needs, and `gate` holds every request to that and audits it.
//! A route then acts with the node's own login, so whatever else depends on the [`Caller`] is the route's to ask.

mod caller;
mod door;
pub(crate) mod gate;
pub(crate) mod quotas;
mod sessions;
mod signin;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use self::caller::Caller;
pub(crate) use self::door::{Door, Peer};
pub(crate) use self::signin::routes;
pub(crate) use self::table::need_of;

/// The listener's name in settings, metrics and the audit log.
pub(crate) const LISTENER: &str = "admin";
