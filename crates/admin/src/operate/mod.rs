//! The changes that take more than one request. The command line and the routes both make them through these.

pub mod elections;
pub mod groups;
pub mod voters;
