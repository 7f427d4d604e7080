//! The tools that remove devices other than multipath maps.

use scenarios::{Agent, Cleanup, Process, State, Volume, settle_udev, sh, try_sh};

#[test]
fn each_lvm_command_counts_under_its_own_name() {
    let disk = Volume::blank();
    sh(format!(
        "vgcreate tools {}; lvcreate --zero n --size 8M --name data tools
         mkfs.ext4 -q -O ^has_journal /dev/tools/data; mount /dev/tools/data {}",
        disk.path(),
        disk.mount_point()
    ));
    let _group = Cleanup::new("dmsetup remove --retry tools-data");
    let _holder = disk.leak();
    let agent = Agent::start();

    for untried in [
        "lvchange -an --bogus",
        "lvchange -an --driverloaded n",
        "lvremove --longhelp",
    ] {
        agent.expect_new_failures("lvchange", 0, || try_sh(format!("{untried} tools/data")));
    }
    for (tool, arguments) in [
        ("lvchange", "-an tools/data"),
        ("lvremove", "-f /dev/tools/data"),
        ("vgchange", "-an tools"),
    ] {
        let impatient = "--config activation/retry_deactivation=0";
        agent.expect_new_failures(tool, 1, || {
            try_sh(format!("{tool} {impatient} {arguments}")).expect_failure()
        });
    }
    assert_eq!(agent.why("tools/data").state, State::Blocked);
}

#[test]
fn cryptsetup_and_kpartx_count_under_theirs() {
    let disk = Volume::blank();
    let partition = format!("{}-part1", disk.path());
    sh(format!(
        "echo , | sfdisk --quiet --no-reread --no-tell-kernel {0}; kpartx -as -p -part {0}
         cryptsetup open --type plain --cipher aes-cbc-plain --key-file /bin/busybox {partition} secret",
        disk.path()
    ));
    let _stack = Cleanup::new(format!("dmsetup remove --retry secret {partition}"));
    settle_udev();
    let database = Process::holding("exec 3</dev/mapper/secret");
    let agent = Agent::start();

    agent.expect_new_failures("cryptsetup", 1, || {
        try_sh("cryptsetup close secret").expect_busy()
    });
    agent.expect_new_failures("kpartx", 1, || {
        try_sh(format!("kpartx -d -p -part {}", disk.path()))
    });

    for device in ["secret", &partition] {
        let report = agent.why(device);
        assert_eq!(
            (report.state, report.pids()),
            (State::Blocked, vec![database.pid()])
        );
    }
}

#[test]
fn a_device_stays_blocked_through_a_change_of_holder_and_of_name() {
    let volume = Volume::unmounted();
    let open = || Process::holding(format!("exec 3<{}", volume.path()));
    let first = open();
    let agent = Agent::start();
    agent.expect_new_failures("dmsetup", 1, || {
        try_sh(format!("dmsetup remove {volume}")).expect_busy()
    });

    let second = open();
    sh(format!("dmsetup rename {volume} renamed"));
    let _name = Cleanup::new(format!("dmsetup rename renamed {volume}"));
    // A rename prompts no census, and this does.
    drop(first);

    agent.metrics_with("busymount_device_blocked", &[("device", "renamed")]);
    let report = agent.why("renamed");
    assert_eq!(
        (report.state, report.pids()),
        (State::Blocked, vec![second.pid()])
    );
    try_sh("busymount history renamed").expect_text("has been blocked");
}
