//! Advice that depends on which tool failed to remove a device.

use crate::history::Tool;
use crate::report::{Advice, Report, Topic};

/// The tool of the last failed removal, while its holders remain.
fn failing(report: &Report) -> Option<Tool> {
    let last = report.attempts.last().filter(|_| report.failures > 0)?;
    Some(last.tool)
}

/// What to say of a retry, where the kernel finishes the removal by itself.
pub(super) fn retry(report: &Report) -> Option<&'static str> {
    match failing(report)? {
        Tool::Losetup => Some("is not needed: the kernel detaches it when its last holder lets go"),
        Tool::RbdNbd => Some(
            "will not help: rbd-nbd disconnects a device even while it is held, and its holders' I/O then fails",
        ),
        _ => None,
    }
}

/// All the advice for a pool's disk. ZFS holds that, and is not what must be ended.
pub(super) fn on_pool(report: &Report) -> Option<Vec<Advice>> {
    (failing(report)? == Tool::Zpool).then(|| {
        vec![
            Advice::new(
                Topic::Why,
                "ZFS keeps a pool's disks open, and does not give up a pool while one of its datasets or volumes is in use",
            ),
            Advice::new(Topic::Retry, "will help once none is"),
            Advice::now(
                "ask busymount why about each dataset that zfs list shows in the pool, and about each volume below /dev/zvol",
                [],
            ),
        ]
    })
}
