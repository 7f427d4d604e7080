//! A leaked volume that another node has taken over. That node is a second loop device on the same file.

mod cannot_tell;
mod other_node;
mod own_writes;
mod written;

use scenarios::{Volume, busymount, release::json};
use serde_json::Value;

/// The `result` that `busymount check-disk` gives, with the exit code that goes with it.
#[track_caller]
fn disk_result(device: &str) -> String {
    let outcome = busymount(&["check-disk", device, "--json"]);
    let checks: Value = json(&outcome.stdout);
    let result = checks[0]["result"].as_str().unwrap().to_owned();
    outcome.expect_code(match &*result {
        "unchanged" => 0,
        "written_elsewhere" => 1,
        _ => 2,
    });
    result
}

/// XFS, small enough to compare quickly, which `mkfs` allows only to its own tests.
fn small_xfs(options: &str) -> Volume {
    let volume = Volume::blank();
    // An idle log is written to every 30 seconds otherwise, which would change the disk.
    scenarios::sh(format!(
        "modprobe xfs; echo 720000 >/proc/sys/fs/xfs/xfssyncd_centisecs
         TEST_DIR=1 TEST_DEV=1 QA_CHECK_FS=1 mkfs.xfs -q -d agcount=2 {options} {} 2>&1",
        volume.path()
    ));
    scenarios::settle_udev();
    volume.mount();
    volume
}
