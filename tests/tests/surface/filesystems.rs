//! Failed unmounts, a leak on no device and a fault.

use scenarios::{Agent, Namespace, Process, Propagation, Volume, sh, try_sh};

use crate::seen::Seen;

const UID: &str = "ae77e3c5-61b4-4a43-9d0f-0d3b1f5a7c11";

#[test]
fn filesystems_and_faults() {
    let (mut seen, map) = (Seen::default(), Volume::unmounted());
    let token = format!("/var/lib/kubelet/pods/{UID}/volumes/kubernetes.io~projected/token");
    let [gone, kept] = ["gone", "kept"]
        .map(|it| format!("/var/lib/kubelet/plugins/kubernetes.io/csi/pv/{it}/globalmount"));
    sh(format!(
        "mkdir -p /var/log/pods/prod_web_{UID}; for it in {token} {gone} {kept}; do mkdir -p $it; mount -t tmpfs tmpfs $it; done
         dmsetup message {map} 0 fail_path {}",
        map.disk()
    ));
    let holders = (
        Namespace::copy(Propagation::Private),
        Process::holding(format!("cd {token}")),
    );
    sh(format!("umount {gone}"));
    let agent = Agent::start_with(Agent::NO_GRACE);
    try_sh(format!("umount {token} {token}")).expect_busy();

    agent.metrics_with("busymount_filesystem_blocked", &[]);
    seen.metrics_with(&agent, "busymount_fault", &[]);
    seen.ask("with no stuck device", &["check"]);
    seen.ask("all", &["check", "--all"]);
    seen.ask("troubled", &["list"]);

    drop(holders);
    sh(format!(
        "dmsetup message {map} 0 reinstate_path {}; umount {token} {kept}",
        map.disk()
    ));
    agent.event("filesystem_resolved");
    agent.event("fault_ended");
    seen.ask("of filesystems", &["history"]);
    seen.log(&agent);
    seen.expect(&[include_str!("pinned/filesystems.txt")]);
}
