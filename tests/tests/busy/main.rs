//! "Target is busy", and what is broken: any path, any filesystem, and holders inside the kernel.

mod broken_devices;
mod broken_servers;
mod in_kernel;
mod in_the_way;
mod no_device;
mod quiet;
mod targets;

use std::fmt::Display;
use std::fs;

use scenarios::{Pid, Report, State, expect_same_from_snapshot, sh, try_sh, why};

/// The directory of a new pod.
fn pod_directory() -> String {
    let uid = fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap();
    format!("/var/lib/kubelet/pods/{}", uid.trim())
}

/// Where kubelet publishes this volume to that pod. The directory is made.
fn published(pod: &str, name: &str) -> String {
    let path = format!("{pod}/volumes/kubernetes.io~csi/{name}/mount");
    fs::create_dir_all(&path).unwrap();
    path
}

fn is_mounted(path: impl Display) -> bool {
    fs::read_to_string("/proc/self/mounts")
        .unwrap()
        .contains(&format!(" {path} "))
}

/// Asserts that the unmount fails, and that these processes and no others are named for that, also
/// from a snapshot.
#[track_caller]
fn blocked_by(path: impl Display, pids: &[Pid]) -> Report {
    try_sh(format!("umount {path}")).expect_busy();
    let report = why(&path);
    assert_eq!(
        (report.subject(), report.state),
        ("mount", State::InUse),
        "{report}"
    );
    assert!(report.complete && report.faults().is_empty(), "{report}");
    assert_eq!(report.pids(), pids, "in {report}");
    assert!(
        !report.json["holders"].to_string().contains("unexplained"),
        "{report}"
    );
    expect_same_from_snapshot(&path, &report);
    report
}

/// Follows advice that has nothing harmful in it, after which nothing is mounted at `path`.
#[track_caller]
fn follow(report: &Report, path: impl Display) {
    for command in report.commands() {
        for harmful in ["rm -r", "umount -l", "--lazy", "--all-targets /dev/vd"] {
            assert!(!command.contains(harmful), "{report}");
        }
    }
    report.follow();
    assert!(!is_mounted(path), "{report}");
}

/// Asserts that nothing is in the way of the unmount, and has the kernel confirm it.
#[track_caller]
fn expect_unmountable(path: impl Display) {
    let report = why(&path);
    assert_eq!(
        (report.state, report.faults()),
        (State::Free, vec![]),
        "{report}"
    );
    assert!(report.complete && report.commands().is_empty(), "{report}");
    sh(format!("umount {path}"));
}
