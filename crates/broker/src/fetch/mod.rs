//! The leader's side of Fetch: sessions (KIP-227) that visit only the partitions that changed.

mod ahead;
mod cache;
mod round;
mod session;
mod watch;

pub use ahead::{ReadAhead, Turns};
pub use cache::SessionCache;
pub use round::{Answer, Asker, Limits, News, Records, Round};
pub use session::{Bounds, Session, TopicKey, Wanted};
pub use watch::{Change, Client, Fetcher, Watchers};
