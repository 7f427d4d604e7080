//! `zpool`, as zfs-fuse has it. Its daemon opens the disks, which `OpenZFS` does in the kernel.

use scenarios::{Agent, LoopDisk, Process, Scratch, State, eventually, settle_udev, sh, try_sh};

#[test]
fn a_pool_that_cannot_be_exported_blocks_its_disks() {
    let disks = [(); 3].map(|()| LoopDisk::blank(64));
    let [namesake, first, second] = disks.each_ref().map(LoopDisk::path);
    sh("modprobe fuse");
    let _daemon = Process::spawn("exec zfs-fuse --no-daemon --no-kstat-mount");
    eventually("zfs-fuse", || try_sh("zpool list").code == 0);
    let directory = Scratch::new();
    sh(format!(
        "zpool create -m none tank {namesake}; zpool export tank
         zpool create -m {directory} tank mirror {first} {second}
         udevadm trigger --settle {namesake} {first} {second}"
    ));
    let _machine = Process::holding(format!("exec 3<{namesake}"));
    let user = Process::holding(format!("cd {directory}"));
    let agent = Agent::start();

    agent.expect_new_failures("zpool", 0, || {
        sh("zpool status tank");
        try_sh("zpool export none").expect_failure()
    });
    for command in ["export", "destroy"] {
        agent.expect_new_failures("zpool", 2, || {
            try_sh(format!("zpool {command} tank")).expect_busy()
        });
    }
    for disk in [first, second] {
        let report = agent.why(disk);
        assert_eq!((report.state, report.commands()), (State::Blocked, vec![]));
        assert!(report.advice().contains("each dataset"), "{report:?}");
    }
    assert_eq!(agent.why(namesake).state, State::InUse);
    assert!(agent.why("tank").pids().contains(&user.pid()));

    drop(user);
    agent.expect_new_failures("zpool", 0, || sh("zpool export tank"));
    settle_udev();
    eventually("both episodes to end", || {
        agent.events("resolved").len() == 2
    });
}
