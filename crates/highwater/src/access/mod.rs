//! The `user`, `acl` and `quota` commands. They speak the Kafka protocol, and so work on Apache Kafka too.

mod acl;
mod quota;
mod user;

pub use acl::Acl;
pub use quota::Quota;
pub use user::User;
