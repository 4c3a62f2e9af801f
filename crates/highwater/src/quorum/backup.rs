//! `quorum backup`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use highwater_controller::Backup;
use serde_json::json;

use super::connect;
use crate::output::{self, Output};
use crate::target::Target;

#[derive(Args)]
pub struct Save {
    /// The file to write. It must not exist
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

impl Save {
    pub async fn run(self, out: Output) -> Result<()> {
        let (deadline, file) = (self.target.deadline(), self.file.display());
        ensure!(!self.file.exists(), "{file} exists; choose another name");
        let (client, cluster) = connect(&self.target, deadline).await?;
        let backup = Backup::take(&client, cluster, deadline).await?;
        backup.write(&self.file).with_context(|| format!("cannot write {file}"))?;
        let (quorum, offset, topics) = (backup.quorum, backup.image.offset(), backup.image.topic_count());
        let result = json!({
            "file": file.to_string(),
            "cluster_id": cluster.to_string(),
            "quorum_id": quorum.to_string(),
            "metadata_offset": offset,
            "topic_count": topics,
        });
        out.show(&result, |_| {
            let topics = output::count(topics, "topic");
            format!("Saved {topics} in {file}: quorum {quorum} of cluster {cluster}, at metadata offset {offset}.")
        })
    }
}
