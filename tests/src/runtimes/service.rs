//! Transient systemd services.

use std::thread;

use crate::{Pid, sh, try_sh};

/// A running service. Dropping it stops it, or prints the end of its log if the scenario failed.
#[must_use]
pub struct Service(String);

impl Service {
    /// `NAME.service`. The command line may begin with options of `systemd-run`.
    #[track_caller]
    pub fn start(name: &str, command_line: &str) -> Self {
        sh(format!(
            "systemd-run --quiet --collect --service-type=exec --unit {name} {command_line}"
        ));
        Self(format!("{name}.service"))
    }

    #[track_caller]
    pub fn pid(&self) -> Pid {
        let pid = sh(format!(
            "systemctl show --value --property MainPID {}",
            self.0
        ));
        Pid(pid.parse().expect("systemctl should print a number"))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = try_sh(format!(
                "journalctl --output cat --lines 40 --unit {}",
                self.0
            ));
            println!("{}", log.text());
        } else {
            sh(format!("systemctl stop {}", self.0));
        }
    }
}
