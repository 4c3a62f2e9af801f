//! TEMP
#[derive(Default)]
pub struct Shards;
impl Shards {
    pub fn stop(&self) {}
    pub fn assign(&self, _: &crate::node::Node, _: &crate::hosted::Hosted, _: Option<highwater_common::LeaderEpoch>) {}
}
