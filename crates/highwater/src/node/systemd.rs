//! Tells systemd that the node has started, and keeps the status line of `systemctl status` true.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use super::Node;

const PERIOD: Duration = Duration::from_secs(1);

impl Node {
    /// Goes on for as long as it is polled, and ends at once unless systemd listens.
    ///
    /// To systemd, ready means started. Waiting for the quorum would hang `systemctl start` on the first controller.
    pub async fn report_to_systemd(&self) {
        let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
        let (mut told, mut has_warned) = (String::new(), false);
        loop {
            let status = match (self.view.readiness(), self.view.in_sync()) {
                (Err(why), _) => format!("Not ready: {why}"),
                (_, Err(why)) => format!("Ready, but {why}"),
                _ => "Ready and in sync".to_owned(),
            };
            if status != told {
                match send(&socket, &format!("READY=1\nSTATUS={}", status.replace('\n', " "))) {
                    Ok(()) => told = status,
                    Err(_) if has_warned => {}
                    Err(error) => {
                        tracing::warn!("cannot notify systemd at {}: {error}", socket.display());
                        has_warned = true;
                    }
                }
            }
            tokio::time::sleep(PERIOD).await;
        }
    }
}

/// Never blocks, since this thread also serves the probes.
fn send(socket: &OsStr, message: &str) -> io::Result<()> {
    let address = match socket.as_bytes() {
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    sender.send_to_addr(message.as_bytes(), &address).map(drop)
}
