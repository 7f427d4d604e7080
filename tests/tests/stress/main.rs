//! Attempts to knock the agent over.

mod clients;
mod crowds;
mod loads;
mod storms;
mod users;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use rustix::mount::{UnmountFlags, mount_bind, unmount};

fn bind_and_unmount(directory: &str) {
    mount_bind(directory, directory).unwrap();
    unmount(directory, UnmountFlags::empty()).unwrap();
}

/// Runs `action` while another thread runs `churn` over and over.
fn while_repeating<T>(churn: impl Fn() + Sync, action: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            while !stopped.load(Ordering::Relaxed) {
                churn();
            }
        });
        action()
    })
}
