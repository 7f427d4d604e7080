//! The guest's udev daemon. It is steered by signals: `udevadm control` succeeds even if its message
//! is dropped.

use std::path::Path;

use crate::{Pid, Signal, eventually, sh};

fn daemon() -> Pid {
    let pid = sh("pgrep --oldest --exact systemd-udevd");
    Pid(pid.parse().expect("pgrep should print a number"))
}

/// Waits until udev is idle. It opens a device for a moment after each change to it.
pub fn settle_udev() {
    sh("udevadm settle");
}

/// Keeps it from looking at any device until [`resume_udev`].
pub fn pause_udev() {
    daemon().signal(Signal::STOP);
}

pub fn resume_udev() {
    daemon().signal(Signal::CONT);
}

/// udev would spend minutes on a fleet. libdevmapper makes the nodes itself once it is gone.
pub fn stop_udev() {
    if Path::new("/run/udev/control").exists() {
        settle_udev();
        let daemon = daemon();
        daemon.signal(Signal::TERM);
        eventually("udev to end", || daemon.command().is_none());
        sh("rm -f /run/udev/control /run/udev/queue");
    }
}
