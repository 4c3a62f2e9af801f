//! Who is calling, and the certificates that a node shows.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

reports! {
    /// The caller, as the answering node knows them.
    pub struct Session {
        /// Null for the anonymous.
        pub user: Option<String>,
        pub by: Option<SignedInBy>,
        /// When a session ends at the latest.
        pub ends_at_ms: Option<i64>,
        /// The listener has a login, and the caller has not logged in.
        pub needs_login: bool,
        /// No password will do without a client certificate.
        pub needs_certificate: bool,
        /// The caller is anonymous and beyond loopback, and so can change nothing.
        pub read_only: bool,
        /// The operations that the caller may do on the cluster, such as `Describe`. While the node has no ACLs to
        /// tell by, it is all.
        pub on_cluster: Vec<String>,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum SignedInBy {
        #[default]
        Password,
        Certificate,
        Session,
    }

    pub struct Certificate {
        pub listener: String,
        pub expires_at_ms: i64,
    }
}
