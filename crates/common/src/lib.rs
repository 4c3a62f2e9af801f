//! What both planes agree on: ids, metadata, control messages, configuration and the disk interface.
//!
//! Nothing here knows of tokio or sockets. This crate is internal and offers no stable Rust API.

pub mod authorize;
pub mod codec;
pub mod config;
pub mod control;
pub mod disk;
pub mod events;
pub mod identity;
mod ids;
pub mod load;
pub mod metadata;
pub mod quota;
pub mod sealed;
pub mod users;

pub use ids::*;
