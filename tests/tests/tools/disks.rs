//! `mdadm` and `losetup`, whose devices can stay in the kernel after a removal.

use scenarios::{
    Agent, Cause, Cleanup, LoopDisk, Namespace, Process, Propagation, Scratch, Signal, State,
    eventually, settle_udev, sh, try_sh,
};

/// Mounts the device on the node, and leaves it only in a copy.
fn leak(device: &str) -> Namespace {
    let directory = Scratch::new();
    sh(format!("mount {device} {directory}"));
    let holder = Namespace::copy(Propagation::Private);
    sh(format!("umount {directory}"));
    holder
}

/// A loop device that the scenario detaches itself.
fn attach(image: &str) -> String {
    sh(format!(
        "modprobe loop max_loop=0; cp /var/lib/blank/ext4 {image}
         losetup --find --show {image}; udevadm settle"
    ))
}

#[test]
fn an_array_that_cannot_be_stopped_is_blocked() {
    let disk = LoopDisk::blank(16);
    sh(format!(
        "modprobe raid1
         mdadm --create /dev/md/data --run --level 1 --raid-devices 2 {} missing
         udevadm settle; mkfs.ext4 -q -O ^has_journal /dev/md/data",
        disk.path()
    ));
    let _array = Cleanup::new("udevadm settle; mdadm --stop --scan");
    let name = sh("basename $(readlink /dev/md/data)");
    let agent = Agent::start();
    let holder = leak("/dev/md/data");

    agent.expect_new_failures("mdadm", 0, || {
        sh("mdadm --detail /dev/md/data; mdadm --detail --scan");
        try_sh("mdadm /dev/md/data --stop").expect_code(2);
        try_sh("mdadm --query /dev/md/data --stop /dev/md/none").expect_code(1)
    });
    agent.expect_new_failures("mdadm", 3, || {
        for arguments in ["-S /dev/md/data", &format!("--sto {name}"), "-Ss"] {
            try_sh(format!("mdadm {arguments}")).expect_text("exclusive access");
        }
    });
    agent.metrics_with("busymount_device_blocked", &[("device", &name)]);
    assert_eq!(agent.event("flush_failed")["tool"], "mdadm");
    let report = agent.why("/dev/md/data");
    assert_eq!(
        (report.state, report.pids()),
        (State::Blocked, vec![holder.pid()])
    );
    assert!(!report.advice().contains("multipath"), "{report:?}");

    report.follow();
    agent.expect_new_failures("mdadm", 0, || sh("mdadm --stop /dev/md/data"));
    assert_eq!(agent.event("resolved")["device"], name);
}

#[test]
fn a_deferred_detach_blocks_a_loop_device_until_it_completes() {
    let images = Scratch::new();
    let [idle, held, mounted] = ["a", "b", "c"].map(|name| attach(&format!("{images}/{name}")));
    let name = held.trim_start_matches("/dev/");
    let agent = Agent::start();
    let holder = leak(&held);
    let directory = Scratch::new();
    sh(format!("mount {mounted} {directory}"));
    let _mount = Cleanup::new(format!("umount {directory}"));

    agent.expect_new_failures("losetup", 0, || sh(format!("losetup -a; losetup {held}")));
    agent.expect_new_failures("losetup", 1, || sh(format!("losetup -d {idle} {held}")));
    // The sweep defers the mounted one too, which is in ordinary use.
    agent.expect_new_failures("losetup", 2, || {
        sh(format!("losetup --detach {held}; losetup -D"))
    });
    agent.metrics_with("busymount_device_blocked", &[("device", name)]);
    let report = agent.why(&held);
    assert_eq!(
        (report.state, report.causes()),
        (State::Blocked, vec![Cause::PrivateCopy])
    );
    assert!(report.advice().contains("is not needed"), "{report:?}");
    assert_eq!(agent.why(&mounted).state, State::InUse);

    drop(holder);
    assert_eq!(agent.event("resolved")["device"], name);
    assert_eq!(sh(format!("losetup --associated {images}/b")), "");
    assert!(!agent.metrics().has("busymount_device_blocked", &[]));
}

#[test]
fn a_loop_devices_passing_holder_and_next_user_count_no_failure() {
    let (image, directory) = (format!("{}/image", Scratch::new()), Scratch::new());
    let device = attach(&image);
    let agent = Agent::start();

    let passer = Process::holding(format!("exec 3<{device}"));
    sh(format!("losetup -d {device}; sleep 0.3"));
    drop(passer);
    settle_udev();
    agent.catch_up();

    assert_eq!(attach(&image), device);
    agent.signal(Signal::STOP);
    sh(format!(
        "losetup -d {device}; udevadm settle; mount -o loop {image} {directory}"
    ));
    let _mount = Cleanup::new(format!("umount {directory}"));
    agent.signal(Signal::CONT);
    assert_eq!(sh(format!("findmnt -no SOURCE {directory}")), device);

    let removals = || {
        let metrics = agent.metrics();
        metrics.count("busymount_flushes_total", &[("tool", "losetup")])
    };
    eventually("both verdicts", || removals() == 2);
    agent.expect_quiet();
}
