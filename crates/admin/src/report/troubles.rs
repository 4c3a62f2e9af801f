//! What is wrong now, and what will go wrong as the cluster is set up.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ClusterHealth, Unreachable, Verdict};

reports! {
    pub struct Problems {
        /// Its own `problems` and `unreachable` are empty: they are among those below.
        pub health: ClusterHealth,
        pub consumers: Consumers,
        /// The worst first.
        pub problems: Vec<Trouble>,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct Consumers {
        /// Degraded if a group is in trouble. Otherwise unknown if some could not be looked at.
        pub verdict: Verdict,
        pub groups: usize,
        pub troubled: usize,
        /// The sum over the groups whose lag is known.
        pub lag: i64,
    }

    pub struct Trouble {
        /// Its kind, and the name of its runbook.
        pub id: String,
        pub plane: Plane,
        pub severity: Gravity,
        pub summary: String,
        /// How many things it affects. `evidence` has the first five.
        pub count: usize,
        pub evidence: Vec<Evidence>,
        pub remedy: Remedy,
    }

    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "lowercase")]
    pub enum Plane {
        Control,
        #[default]
        Data,
        Consumer,
    }

    /// The worst first.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "lowercase")]
    pub enum Gravity {
        /// Some work cannot be done.
        Critical,
        #[default]
        Warning,
        /// Worth knowing, and may well be meant.
        Note,
    }

    pub struct Evidence {
        pub kind: EvidenceKind,
        pub node_id: Option<i32>,
        pub topic: Option<String>,
        pub partition: Option<i32>,
        pub group_id: Option<String>,
        /// The route that shows it.
        pub href: String,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum EvidenceKind {
        #[default]
        Quorum,
        Broker,
        Partition,
        Group,
    }

    pub struct Remedy {
        pub advice: String,
        /// A page and an anchor in Highwater's docs.
        pub runbook: String,
        /// The next step, quoted for a POSIX shell. None loses data without asking.
        pub command: Option<String>,
    }

    pub struct Diagnosis {
        /// There is no finding but notes.
        pub ok: bool,
        /// The worst first.
        pub findings: Vec<Finding>,
        /// What each check has looked at.
        pub checked: Vec<Checked>,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct Finding {
        /// `addresses`, `replication`, `placement`, `voters`, `disks` or `certificates`.
        pub check: String,
        pub severity: Gravity,
        pub node_id: Option<i32>,
        pub summary: String,
        pub fix: String,
    }

    pub struct Checked {
        pub check: String,
        pub summary: String,
    }
}
