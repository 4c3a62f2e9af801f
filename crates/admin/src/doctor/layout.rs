//! Checks what a single failure would cost: replication, placement and the voters. It asks nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::addresses::is_loopback;
use crate::report::{Broker, Cluster, Diagnosis, Gravity};
use crate::words::{count, some};

pub(super) struct Placed {
    pub topic: Arc<str>,
    pub index: i32,
    pub replicas: Vec<i32>,
    pub min_isr: Option<usize>,
    pub is_unclean: bool,
}

pub(super) struct Layout<'a> {
    pub cluster: &'a Cluster,
    pub partitions: Vec<Placed>,
}

fn host(address: &str) -> String {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    if is_loopback(host) { LOOPBACK.into() } else { host.to_ascii_lowercase() }
}

/// Nodes there are taken for a trial on one machine.
const LOOPBACK: &str = "localhost";

impl Layout<'_> {
    pub fn examine(&self, diagnosis: &mut Diagnosis) {
        self.replication(diagnosis);
        self.placement(diagnosis);
        self.voters(diagnosis);
    }

    /// What the cluster has too few brokers to mend is a note.
    fn replication(&self, diagnosis: &mut Diagnosis) {
        const MORE: &str = "`highwater topic alter TOPIC --replication-factor 3`";
        const MIN: &str = "`highwater topic alter TOPIC --config min.insync.replicas=2`";
        let brokers = self.cluster.brokers.len();
        let mut weak = BTreeMap::<_, BTreeSet<&str>>::new();
        for it in &self.partitions {
            let flaw = match (it.replicas.len(), it.min_isr) {
                (1, _) => Some(("one replica, so one disk holds all", 2, MORE)),
                (2, Some(2..)) => Some(("two replicas that are both needed, so any restart stops acks=all", 3, MORE)),
                (2, _) => Some(("two replicas, so while one is away a single disk holds what is written", 3, MORE)),
                (_, Some(1)) => Some(("a min ISR of 1, so acks=all may be answered by a single replica", 0, MIN)),
                (all, Some(min)) if min >= all => {
                    Some(("a min ISR of all replicas, so any restart stops acks=all", 0, MIN))
                }
                _ => None,
            };
            let unclean = "`highwater topic alter TOPIC --config unclean.leader.election.enable=false`";
            let unclean =
                it.is_unclean.then_some(("unclean elections, which can lose acknowledged records", 0, unclean));
            flaw.into_iter().chain(unclean).for_each(|flaw| _ = weak.entry(flaw).or_default().insert(&it.topic));
        }
        for ((flaw, brokers_needed, fix), topics) in weak {
            let fix = match topics.first().filter(|_| topics.len() == 1) {
                Some(only) => format!("run {}", fix.replace("TOPIC", only)),
                None => format!("for each, run {fix}"),
            };
            let (severity, fix) = match brokers {
                _ if brokers < brokers_needed => (Gravity::Note, format!("add brokers until there are 3; then, {fix}")),
                2 if brokers_needed == 2 => (Gravity::Warning, fix.replace("factor 3", "factor 2")),
                _ => (Gravity::Warning, fix),
            };
            let summary = format!("{} with {flaw}: {}", count(topics.len(), "topic"), some(&topics, topics.len()));
            diagnosis.find("replication", severity, None, summary, fix);
        }
        diagnosis.checked("replication", count(self.partitions.len(), "partition"));
    }

    fn placement(&self, diagnosis: &mut Diagnosis) {
        let by = |place: fn(&Broker) -> Option<String>| {
            BTreeMap::from_iter(self.cluster.brokers.iter().filter_map(|it| Some((it.node_id, place(it)?))))
        };
        // Of several listeners, the one that tells most about the machine.
        let hosts = by(|it| it.listeners.iter().map(|it| host(&it.address)).min_by_key(|host| host == LOOPBACK));
        let racks = by(|it| it.rack.clone());
        let found = [self.sharing(diagnosis, "rack", &racks), self.sharing(diagnosis, "host", &hosts)];
        let bare = self.cluster.brokers.iter().filter(|it| it.rack.is_none() && !it.fenced).map(|it| it.node_id);
        let bare = Vec::from_iter(bare);
        if !bare.is_empty() && !racks.is_empty() {
            let summary = format!("some brokers have a rack, and these have none: {}", some(&bare, bare.len()));
            diagnosis.find(
                "placement",
                Gravity::Warning,
                None,
                summary,
                "set broker.rack on each, and restart it".into(),
            );
        }
        diagnosis.checked("placement", format!("{} and {}", count(found[0], "rack"), count(found[1], "host")));
    }

    /// Finds the partitions with two replicas in one place, and gives the number of places.
    fn sharing(&self, diagnosis: &mut Diagnosis, kind: &str, places: &BTreeMap<i32, String>) -> usize {
        let (all, mut shared) = (BTreeSet::from_iter(places.values()).len(), BTreeMap::<_, Vec<&Placed>>::new());
        for it in &self.partitions {
            let mut held = BTreeMap::<&String, usize>::new();
            it.replicas.iter().filter_map(|id| places.get(id)).for_each(|place| *held.entry(place).or_default() += 1);
            let is_avoidable = held.len() < all;
            for (place, together) in held.into_iter().filter(|(_, together)| *together > 1) {
                let stops = it.replicas.len() - together < it.min_isr.unwrap_or(1);
                shared.entry((place, is_avoidable, stops)).or_default().push(it);
            }
        }
        for ((place, is_avoidable, stops), partitions) in shared {
            let names = some(partitions.iter().map(|it| format!("{}-{}", it.topic, it.index)), partitions.len());
            let cost = if stops { ", whose loss would stop them" } else { "" };
            let summary = format!(
                "{} with replicas that share {kind} {place:?}{cost}: {names}",
                count(partitions.len(), "partition")
            );
            let fix = match (kind, is_avoidable) {
                ("rack", true) => "run `highwater balance plan`, and `highwater balance apply` to spread them",
                ("rack", false) => "add brokers in another rack, and then run `highwater balance apply`",
                (_, true) => "give the brokers of one host the same broker.rack, and run `highwater balance apply`",
                (_, false) => {
                    "run each broker on a machine of its own; if they are, this name is a proxy's, and all is well"
                }
            };
            let is_trial = kind == "host" && place == LOOPBACK;
            let severity = if (stops || is_avoidable) && !is_trial { Gravity::Warning } else { Gravity::Note };
            diagnosis.find("placement", severity, None, summary, fix.into());
        }
        all
    }

    fn voters(&self, diagnosis: &mut Diagnosis) {
        let (voters, all) = (&self.cluster.controllers, self.cluster.controllers.len());
        let mut find = |severity, summary, fix: &str| diagnosis.find("voters", severity, None, summary, fix.into());
        if all > 0 && all % 2 == 0 {
            let summary =
                format!("{all} voters survive {}, no more than {} would", count((all - 1) / 2, "failure"), all - 1);
            find(Gravity::Warning, summary, "run `highwater quorum add ID@HOST:PORT`, or `highwater quorum remove ID`");
        } else if all == 1 && self.cluster.brokers.len() > 1 {
            let summary = "there is one voter: while it is down, no leader can be replaced".into();
            find(
                Gravity::Note,
                summary,
                "start two more controllers, and run `highwater quorum add ID@HOST:PORT` for each",
            );
        }
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for voter in voters {
            voter.address.iter().for_each(|address| by_host.entry(host(address)).or_default().push(voter.node_id));
        }
        for (host, ids) in by_host.into_iter().filter(|(_, ids)| ids.len() > 1 && ids.len() * 2 >= all) {
            let summary =
                format!("voters {} share host {host:?}, whose loss would stop the quorum", some(&ids, ids.len()));
            let severity = if host == LOOPBACK { Gravity::Note } else { Gravity::Warning };
            find(
                severity,
                summary,
                "add a controller on another machine with `highwater quorum add`, then remove one of these",
            );
        }
        diagnosis
            .checked("voters", if all == 0 { "not checked: they are not known".into() } else { count(all, "voter") });
    }
}
