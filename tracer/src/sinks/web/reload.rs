//! Keeps the web configuration current. Its files are read again for each connection, as the
//! toolkit's are, but on a thread: they may lie on a filesystem that hangs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use tokio::sync::{mpsc, oneshot, watch};

use super::config::Config;
use super::files::Files;
use crate::kernel::privileges::{self, CapabilitySet};

/// How long a connection waits for the files, before it goes on with what was last read.
const PATIENCE: Duration = Duration::from_secs(1);

static IS_VALID: Mutex<Option<bool>> = Mutex::new(None);

/// Whether the files could be loaded when they were last read, if there are any.
pub fn config_is_valid() -> Option<bool> {
    *IS_VALID.lock().unwrap_or_else(PoisonError::into_inner)
}

fn set_valid(is_valid: bool) {
    *IS_VALID.lock().unwrap_or_else(PoisonError::into_inner) = Some(is_valid);
}

pub(super) struct Reloader {
    /// Each is dropped once the files have been read.
    requests: mpsc::Sender<oneshot::Sender<()>>,
    config: watch::Receiver<Arc<Config>>,
}

struct Source {
    path: PathBuf,
    files: Files,
}

impl Reloader {
    pub fn start(path: &Path) -> Result<Self> {
        let mut source = Source {
            path: path.to_owned(),
            files: Files::default(),
        };
        let (latest, config) = watch::channel(source.load(None)?);
        let (requests, mut queue) = mpsc::channel(super::MAX_CLIENTS);
        let thread = thread::Builder::new().name("web-config".into());
        let work = move || {
            privileges::keep_only(CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE);
            let mut waiting = Vec::new();
            while queue.blocking_recv_many(&mut waiting, super::MAX_CLIENTS) > 0 {
                source.refresh(&latest);
                waiting.clear();
            }
        };
        thread.spawn(work).context("cannot start a thread")?;
        Ok(Self { requests, config })
    }

    pub async fn current(&self) -> Arc<Config> {
        let (request, done) = oneshot::channel();
        if self.requests.try_send(request).is_ok() {
            // Late or not, there is a configuration to go on with.
            let _ = tokio::time::timeout(PATIENCE, done).await;
        }
        self.config.borrow().clone()
    }
}

impl Source {
    fn refresh(&mut self, latest: &watch::Sender<Arc<Config>>) {
        if !self.files.have_changed() {
            return;
        }
        let earlier = latest.borrow().clone();
        match self.load(Some(&earlier)) {
            Ok(config) => drop(latest.send_replace(config)),
            Err(error) => tracing::error!(
                event = "web_config_failed",
                "{error:#}. The last configuration that was loaded stays in use"
            ),
        }
    }

    fn load(&mut self, earlier: Option<&Config>) -> Result<Arc<Config>> {
        self.files = Files::default();
        let loaded = Config::load(&self.path, &mut self.files).and_then(|mut config| {
            if let Some(earlier) = earlier {
                // A file that is half written is often valid, so only a restart gives one up.
                let kept = config.protections();
                if let Some(lost) = earlier.protections().iter().find(|it| !kept.contains(it)) {
                    bail!(
                        "{lost} no longer protects the port. If that is meant, restart the agent"
                    );
                }
                config.users.remember_from(&earlier.users);
            }
            Ok(config)
        });
        set_valid(loaded.is_ok());
        let config =
            loaded.with_context(|| format!("--web.config.file {}", self.path.display()))?;
        self.announce(&config);
        Ok(Arc::new(config))
    }

    fn announce(&self, config: &Config) {
        let (event, path) = ("web_config_loaded", self.path.display());
        let protections = config.protections().join(", ");
        let left_out = config.tls.iter().flat_map(|tls| tls.left_out.clone());
        let left_out = left_out.collect::<Vec<_>>().join(", ");
        if protections.is_empty() {
            tracing::warn!(
                event,
                "{path} asks for neither TLS nor a password, so anyone may read the metrics"
            );
        } else if left_out.is_empty() {
            tracing::info!(event, "{path} is in use, with {protections}");
        } else {
            tracing::warn!(
                event,
                "{path} is in use, with {protections}. Not supported, and so not offered: {left_out}"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn a_change_counts_at_once_unless_it_is_broken_or_would_open_the_port() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("web.yaml");
        let users = format!(
            "basic_auth_users: {{ann: '{}'}}",
            bcrypt::hash("", 4).unwrap()
        );
        fs::write(&path, "").unwrap();
        let reloader = Reloader::start(&path).unwrap();
        assert!(reloader.current().await.users.is_empty());

        for (text, is_valid) in [(&*users, true), ("", false), ("[", false), (&users, true)] {
            fs::write(&path, text).unwrap();
            assert!(!reloader.current().await.users.is_empty(), "{text}");
            assert_eq!(config_is_valid(), Some(is_valid), "{text}");
        }
    }
}
