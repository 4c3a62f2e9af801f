//! `quorum status`.

use highwater_admin::report::{self, QuorumMember};
use highwater_common::Timestamp;

use crate::output::{self, or_dash};

pub fn text(quorum: &report::Quorum) -> String {
    let now = Timestamp::now().0;
    let row = |member: &QuorumMember, role: &str| {
        [
            member.node_id.to_string(),
            role.to_owned(),
            or_dash(member.offset),
            or_dash(member.lag),
            or_dash(member.last_contact_at_ms.map(|at| format!("{:.1}s", now.saturating_sub(at).max(0) as f64 / 1e3))),
            or_dash(member.directory_id.as_ref()),
            or_dash(member.address.as_ref()),
        ]
    };
    let voters =
        quorum.voters.iter().map(|it| row(it, if it.node_id == quorum.leader_id { "leader" } else { "follower" }));
    let rows = voters.chain(quorum.observers.iter().map(|it| row(it, "observer")));
    format!(
        "Leader     {}\nTerm       {}\nCommitted  {}\n\n{}",
        quorum.leader_id,
        quorum.term,
        quorum.committed_offset,
        output::table(["NODE", "ROLE", "OFFSET", "LAG", "SILENT-FOR", "DIRECTORY", "ADDRESS"], rows),
    )
}
