//! The event timeline. Each node keeps its own, so that reading it needs no quorum, and the API merges them.
//!
//! `narrate` turns a commit into [entries](entry), `kept` bounds them, `file` stores them, [`Events`] joins the three,
//! `query` answers for one node or for all, and `sight` takes out what a caller may not see.

mod entry;
mod file;
mod kept;
mod narrate;
mod query;
mod route;
mod sight;
mod store;
#[cfg(test)]
mod tests;

pub use query::{EventFilter, EventPage, EventReport, KINDS, SEVERITIES, parse_time};
pub(crate) use route::routes;
pub use store::{Events, METADATA_TARGET};
