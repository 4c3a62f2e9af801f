//! Keeps a TLS configuration in step with its files. One thread looks at them all, so no handshake waits for a disk.

use std::sync::{Arc, Once, Weak};
use std::thread;
use std::time::Duration;

use highwater_common::Timestamp;
use highwater_common::config::security::TlsConfig;
use parking_lot::Mutex;

use super::TlsError;
use super::pem::{Material, Texts};

/// Files are compared by content, which holds however they are replaced: in place, by renaming or through a link.
const INTERVAL: Duration = Duration::from_secs(1);

static WATCHED: Mutex<Vec<Weak<dyn Watched>>> = Mutex::new(Vec::new());

type Build<T> = fn(&TlsConfig, Material) -> Result<T, TlsError>;

pub struct Reloading<T> {
    /// `None` for dialling, which reloads in silence: the same files are a listener's too, or a command's.
    listener: Option<String>,
    config: TlsConfig,
    build: Build<T>,
    /// What the last look found, whether or not it could be used.
    seen: Mutex<Result<Texts, TlsError>>,
    current: Mutex<(Arc<T>, Option<Timestamp>)>,
}

trait Watched: Send + Sync {
    fn look(&self);
    fn expiry(&self) -> Option<(String, Timestamp)>;
}

impl<T: Send + Sync + 'static> Reloading<T> {
    pub fn new(listener: Option<&str>, config: &TlsConfig, build: Build<T>) -> Result<Arc<Self>, TlsError> {
        static WATCHER: Once = Once::new();
        let texts = Texts::read(config)?;
        let (current, seen) = (Mutex::new(load(config, &texts, build)?), Mutex::new(Ok(texts)));
        let reloading =
            Arc::new(Self { listener: listener.map(Into::into), config: config.clone(), build, seen, current });
        WATCHED.lock().push(Arc::downgrade(&reloading) as Weak<dyn Watched>);
        WATCHER.call_once(|| {
            drop(thread::Builder::new().name("tls-reload".into()).spawn(watch).expect("a thread starts"))
        });
        Ok(reloading)
    }

    pub fn current(&self) -> Arc<T> {
        self.current.lock().0.clone()
    }
}

impl<T: Send + Sync> Watched for Reloading<T> {
    fn look(&self) {
        let found = Texts::read(&self.config);
        if std::mem::replace(&mut *self.seen.lock(), found.clone()) == found {
            return;
        }
        let outcome =
            found.and_then(|texts| load(&self.config, &texts, self.build)).map(|it| *self.current.lock() = it);
        match (&self.listener, outcome) {
            (Some(name), Ok(())) => tracing::info!("listener {name} has reloaded its TLS files"),
            (Some(name), Err(error)) => tracing::warn!("listener {name} keeps its earlier TLS files: {error}"),
            (None, Err(error)) => tracing::warn!("dialling goes on with the earlier TLS files: {error}"),
            (None, Ok(())) => {}
        }
    }

    fn expiry(&self) -> Option<(String, Timestamp)> {
        self.listener.clone().zip(self.current.lock().1)
    }
}

fn load<T>(config: &TlsConfig, texts: &Texts, build: Build<T>) -> Result<(Arc<T>, Option<Timestamp>), TlsError> {
    let material = texts.parse(config)?;
    let expires = material.identity.as_ref().map(|identity| identity.expires);
    Ok((Arc::new(build(config, material)?), expires))
}

fn watched() -> Vec<Arc<dyn Watched>> {
    let mut all = WATCHED.lock();
    all.retain(|it| it.strong_count() > 0);
    all.iter().filter_map(Weak::upgrade).collect()
}

fn watch() {
    loop {
        thread::sleep(INTERVAL);
        watched().iter().for_each(|it| it.look());
    }
}

/// When the certificates that this process's listeners show now expire, by listener.
pub fn certificate_expiries() -> Vec<(String, Timestamp)> {
    watched().iter().filter_map(|it| it.expiry()).collect()
}
