//! Proxies between controllers, which drop what one sends to another.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::PATIENCE;
use super::rig::{Rig, reserve};

/// The pairs of sender and receiver between which nothing arrives.
#[derive(Clone, Default)]
pub struct Links(Arc<Mutex<BTreeSet<(usize, usize)>>>);

impl Links {
    /// Routes the rig's controllers to each other through proxies. Clients still reach them directly.
    pub fn between(rig: &mut Rig) -> Self {
        let links = Self::default();
        for from in 0..rig.nodes.len() {
            let mut listed = rig.voters();
            for (to, voter) in listed.iter_mut().enumerate().filter(|(to, _)| *to != from) {
                let (port, proxy) = reserve();
                let (target, links) = (std::mem::replace(&mut voter.address, proxy), links.clone());
                let listener = port.listen().unwrap();
                tokio::spawn(async move {
                    loop {
                        let (mut near, links) = (highwater_net::accept(&listener).await.0, links.clone());
                        let Ok(mut far) = highwater_net::dial(&target, PATIENCE).await else { continue };
                        tokio::spawn(async move {
                            let ((asked, answer), (answered, ask)) = (near.split(), far.split());
                            tokio::try_join!(
                                links.carry((from, to), asked, ask),
                                links.carry((to, from), answered, answer)
                            )
                        });
                    }
                });
            }
            rig.nodes[from].listed = Some(listed);
        }
        links
    }

    /// Once it has dropped bytes, a stream stays silent until it is closed.
    async fn carry(&self, link: (usize, usize), mut source: ReadHalf<'_>, mut sink: WriteHalf<'_>) -> io::Result<()> {
        let (mut buffer, mut has_gap) = (vec![0; 16 << 10], false);
        loop {
            let count = source.read(&mut buffer).await?;
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            has_gap |= self.0.lock().contains(&link);
            if !has_gap {
                sink.write_all(&buffer[..count]).await?;
            }
        }
    }

    /// Cuts these, and heals all others.
    pub fn cut(&self, links: &[(usize, usize)]) {
        *self.0.lock() = links.iter().copied().collect();
    }
}
