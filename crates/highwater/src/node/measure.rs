//! What the node's roles and its process measure, for the admin routes.

use std::fs;
use std::time::Instant;

use highwater_admin::Inspect;
use highwater_admin::events::Events;
use highwater_admin::metrics::{Measure, Series};
use highwater_broker::Broker;
use highwater_controller::Controller;
use highwater_coordinator::GroupFigures;
use prometheus::proto::MetricFamily;
use rustix::process::{Resource, getrlimit};

use super::view::View;

/// The unit of the times in `/proc`, which is part of Linux's ABI and does not follow the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

impl Measure for View {
    fn events(&self) -> &Events {
        &self.events
    }

    fn metrics(&self) -> Vec<MetricFamily> {
        let node = self.node();
        let (id, roles) = (node.node_id.to_string(), node.roles.join(","));
        let labels =
            [("cluster_id", &*node.cluster_id), ("node_id", &id), ("roles", &roles), ("version", &node.version)];
        let failing = self.events.is_failing();
        let mut families = vec![
            Series::one("highwater_node_info", "Always 1: the labels say which node this is.", &labels, 1.0),
            Series::one("highwater_node_ready", "1 while /health/ready answers 200.", &[], node.ready.ok.into()),
            Series::one("highwater_timeline_failing", "1 while events cannot be written to disk.", &[], failing.into()),
        ];
        if let Some(log) = self.events.audit_log() {
            let (failing, left_out) = (log.is_failing().into(), log.left_out() as f64);
            families.extend([
                Series::one("highwater_audit_failing", "1 while the audit log cannot be written.", &[], failing),
                Series::one("highwater_audit_left_out_total", "Lines that came too fast to be audited.", &[], left_out),
            ]);
        }
        let help = "When the listener's certificate expires, since the epoch.";
        let mut expiry = Series::new("highwater_certificate_expiry_timestamp_seconds", help);
        node.certificates
            .iter()
            .for_each(|it| expiry.add(&[("listener", &it.listener)], it.expires_at_ms as f64 / 1e3));
        families.push(expiry.into());
        families.extend(process(node.started_at_ms));
        families.extend(self.controller.get().into_iter().flat_map(Controller::metrics));
        families.extend(self.broker.get().into_iter().flat_map(Broker::metrics));
        families
    }

    fn totals(&self) -> Vec<MetricFamily> {
        let controller = self.controller.get().into_iter().flat_map(Controller::metrics);
        controller.chain(self.broker.get().into_iter().flat_map(Broker::totals)).collect()
    }

    async fn group_figures(&self, deadline: Instant) -> Option<(Vec<GroupFigures>, usize)> {
        Some(self.broker.get()?.group_figures(deadline).await)
    }

    fn max_partition_series(&self) -> usize {
        let live = self.with_image(|image| image.live_config(&self.config.live, Some(self.config.id)));
        live.as_ref().unwrap_or(&self.config.live).max_partition_series
    }
}

/// Under the names that Prometheus's own client libraries use. Without `/proc`, some are missing.
fn process(started_at_ms: i64) -> impl Iterator<Item = MetricFamily> {
    let read = |name| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as f64);
    let max_files = getrlimit(Resource::Nofile).current.map(|limit| limit as f64);
    let figures = [
        ("process_cpu_seconds_total", "User and system CPU time.", cpu_seconds(&read("stat"))),
        ("process_resident_memory_bytes", "Resident memory.", resident_bytes(&read("status"))),
        ("process_open_fds", "Open files and sockets.", open_files),
        ("process_max_fds", "The limit on open files and sockets.", max_files),
        ("process_start_time_seconds", "When the node started, since the epoch.", Some(started_at_ms as f64 / 1000.0)),
    ];
    figures.into_iter().filter_map(|(name, help, value)| Some(Series::one(name, help, &[], value?)))
}

/// `utime` and `stime` are fields 14 and 15. The second is the program's name, which may hold anything.
fn cpu_seconds(stat: &str) -> Option<f64> {
    let mut times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(|field| field.parse::<f64>().ok());
    Some((times.next()?? + times.next()??) / TICKS_PER_SECOND)
}

fn resident_bytes(status: &str) -> Option<f64> {
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<f64>().ok()? * 1024.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_process_is_read_whatever_its_name() {
        assert_eq!(cpu_seconds("7 (a) b) S 1 7 7 0 -1 4194560 90 0 0 0 250 50 0 0 20 0"), Some(3.0));
        assert_eq!(resident_bytes("VmHWM:\t 9 kB\nVmRSS:\t    2048 kB\n"), Some(2_097_152.0));
        assert_eq!((cpu_seconds(""), resident_bytes("")), (None, None));
    }
}
