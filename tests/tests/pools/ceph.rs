//! `rbd` and `rbd-nbd`, against a cluster of one monitor and one OSD on the guest's loopback.

use std::{fs, sync::Once};

use scenarios::{Agent, Namespace, Propagation, Scratch, State, settle_udev, sh, try_sh};

const CONFIGURATION: &str = "[global]
fsid = 11111111-2222-3333-4444-555555555555
mon host = v1:127.0.0.1:6789
public addr = 127.0.0.1
ms bind msgr2 = false
auth cluster required = none
auth service required = none
auth client required = none
mon data = /srv/ceph/mon
osd data = /srv/ceph/osd
osd objectstore = memstore
osd pool default size = 1
osd class load list = rbd lock
# An OSD that places itself may ask before it has the monitor's map, and is then refused.
osd class update on start = false
osd crush update on start = false
paxos propose interval = 0.05
";

fn create_image(name: &str) {
    static CLUSTER: Once = Once::new();
    CLUSTER.call_once(|| {
        fs::write("/etc/ceph/ceph.conf", CONFIGURATION).unwrap();
        sh(
            "modprobe --all rbd nbd; mkdir -p /srv/ceph/mon /srv/ceph/osd /run/ceph
            ceph-mon -i a --mkfs; ceph-mon -i a >/dev/null 2>&1
            printf '%s\\n' 'osd create' 'osd crush add osd.0 1 root=default host=node' \\
                'osd pool create kube 1' | ceph
            ceph-osd -i 0 --mkfs; ceph-osd -i 0 >/dev/null 2>&1",
        );
    });
    sh(format!("rbd create --size 8 kube/{name}"));
}

/// Makes a filesystem on the device, mounts that on the node, and leaves it only in a copy.
fn leak(device: &str) -> Namespace {
    let directory = Scratch::new();
    sh(format!(
        "mkfs.ext4 -q -O ^has_journal {device}; mount {device} {directory}"
    ));
    let holder = Namespace::copy(Propagation::Private);
    sh(format!("umount {directory}"));
    holder
}

#[track_caller]
fn expect_blocked(agent: &Agent, device: &str, tool: &str, holder: &Namespace) {
    let name = device.trim_start_matches("/dev/");
    agent.metrics_with("busymount_device_blocked", &[("device", name)]);
    assert_eq!(agent.event("flush_failed")["tool"], tool);
    let report = agent.why(device);
    assert_eq!(
        (report.state, report.pids(), report.attempts()[0]),
        (State::Blocked, vec![holder.pid()], (tool, "busy"))
    );
    assert!(!report.advice().contains("multipath"), "{report:?}");
}

#[test]
fn a_refused_unmap_blocks_the_device() {
    create_image("krbd");
    let agent = Agent::start();
    let device = sh("rbd map kube/krbd");
    let holder = leak(&device);

    agent.expect_new_failures("rbd", 0, || {
        sh("rbd showmapped");
        try_sh("rbd unmap --bogus 1 kube/krbd").expect_failure()
    });
    agent.expect_new_failures("rbd", 3, || {
        for arguments in [
            // As ceph-csi has it.
            "unmap kube/krbd --device-type krbd --options noudev",
            "--id admin device unmap -p kube --image krbd",
            "unmap /dev/rbd/kube/krbd",
        ] {
            try_sh(format!("rbd {arguments}")).expect_busy();
        }
    });
    expect_blocked(&agent, &device, "rbd", &holder);

    agent.why(&device).follow();
    agent.expect_new_failures("rbd", 0, || sh(format!("rbd unmap {device}")));
    agent.event("resolved");
}

#[test]
fn an_nbd_device_that_is_unmapped_under_its_holder_is_blocked() {
    const MAP: &str = "rbd-nbd map kube/nbd --try-netlink 2>/dev/null";
    create_image("nbd");
    let device = sh(MAP);
    let agent = Agent::start();
    let holder = leak(&device);

    // As ceph-csi has it. `rbd` runs `rbd-nbd`, and both succeed.
    agent.expect_new_failures("rbd-nbd", 1, || {
        sh("rbd unmap kube/nbd --device-type nbd --options try-netlink --options io-timeout=0")
    });
    agent.expect_new_failures("rbd-nbd", 1, || {
        try_sh("rbd-nbd unmap kube/nbd").expect_text("not mapped");
        sh(format!("rbd-nbd unmap {device}"))
    });
    expect_blocked(&agent, &device, "rbd-nbd", &holder);

    agent.expect_new_failures("rbd-nbd", 0, || {
        assert_ne!(sh(MAP), device);
        settle_udev();
        sh("rbd-nbd unmap kube/nbd")
    });
    drop(holder);
    agent.event("resolved");
    assert!(!agent.metrics().has("busymount_device_blocked", &[]));
}
