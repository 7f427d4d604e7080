//! Docker and Podman, which take the same commands.

use std::{fmt, sync::Once};

use serde_json::json;

use super::{IMAGE, IMAGE_ARCHIVE, start_containerd};
use crate::{Cleanup, Outcome, Pid, quote, sh, shell::write, try_sh};

/// Shown as its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    /// Makes it ready to run [`IMAGE`], unless it is already. It stays so for the rest of the suite.
    #[track_caller]
    pub fn start(self) {
        static STARTED: [Once; 2] = [Once::new(), Once::new()];
        STARTED[self as usize].call_once(|| {
            if self == Self::Docker {
                let config = json!({"bridge": "none", "iptables": false, "ip-masq": false});
                write("/etc/docker/daemon.json", config.to_string().as_bytes());
                start_containerd();
                sh("systemctl start docker");
            }
            sh(format!("{self} load --quiet --input {IMAGE_ARCHIVE}"));
        });
    }

    /// Runs a container that sleeps, with these options of `run`.
    #[track_caller]
    pub fn run(self, name: &str, options: &str) -> EngineContainer {
        self.start();
        let id = sh(format!(
            "{self} run --detach --network host --name {name} {options} {IMAGE}"
        ));
        EngineContainer {
            engine: self,
            _removal: Cleanup::new(format!("{self} rm --force {id}")),
            id,
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        })
    }
}

/// Dropping it removes it.
#[must_use]
pub struct EngineContainer {
    engine: Engine,
    id: String,
    _removal: Cleanup,
}

impl EngineContainer {
    pub fn id(&self) -> &str {
        &self.id
    }

    #[track_caller]
    pub fn pid(&self) -> Pid {
        let Self { engine, id, .. } = self;
        let pid = sh(format!(
            "{engine} inspect --format '{{{{.State.Pid}}}}' {id}"
        ));
        Pid(pid.parse().expect("it should print a number"))
    }

    /// Runs a script inside.
    #[track_caller]
    pub fn try_sh(&self, script: impl AsRef<str>) -> Outcome {
        let Self { engine, id, .. } = self;
        try_sh(format!(
            "{engine} exec {id} sh -ec {}",
            quote(script.as_ref())
        ))
    }
}
