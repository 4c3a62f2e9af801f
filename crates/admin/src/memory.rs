//! What the routes keep between requests. It is bounded, and lost at a restart.

use std::collections::BTreeMap;

use highwater_common::{AdminAddress, NodeId};
use parking_lot::Mutex;

use crate::groups::standings::Standings;
use crate::history::{GroupRings, Ring};

#[derive(Default)]
pub struct Memory {
    pub(crate) allowances: Mutex<crate::access::quotas::Allowances>,
    pub(crate) last_lag: crate::balance::LastLag,
    /// The voters' admin listeners, which only an active controller tells.
    pub(crate) controllers: Mutex<BTreeMap<NodeId, Option<AdminAddress>>>,
    pub(crate) history: Mutex<Ring>,
    pub(crate) group_history: Mutex<GroupRings>,
    pub(crate) standings: tokio::sync::Mutex<Standings>,
    pub(crate) lags: tokio::sync::Mutex<crate::metrics::Lags>,
}
