//! What a healthy node does all day. None of it may count a failure or raise an alarm.

use std::fs;

use scenarios::{
    Agent, Cleanup, Multipathd, Namespace, Process, Propagation, Signal, State, Volume, eventually,
    settle_udev, sh, try_sh,
};

#[test]
fn a_slave_copy_lets_the_flush_succeed() {
    let agent = Agent::start();
    let volume = Volume::staged();
    let _pod = Namespace::copy(Propagation::Slave);
    assert_eq!(agent.why(&volume).state, State::InUse);

    volume.unmount();
    assert_eq!(agent.why(&volume).state, State::Free);
    volume.flush().expect_success();

    agent.expect_quiet();
    assert_eq!(agent.metrics().count("busymount_flushes_total", &[]), 1);
}

#[test]
fn looking_at_maps_and_checking_paths_is_no_flush() {
    let volume = Volume::spec().two_paths().staged();
    let agent = Agent::start_with(Agent::NO_GRACE);
    sh("mkdir -p /etc/multipath/conf.d");
    let often = "defaults {\n polling_interval 1\n max_polling_interval 1\n}\n";
    fs::write("/etc/multipath/conf.d/often.conf", often).unwrap();
    let _configuration = Cleanup::new("rm /etc/multipath/conf.d/often.conf");
    let _daemon = Multipathd::start();

    for look in ["multipath -ll", "multipathd show maps", "dmsetup info"] {
        try_sh(look).expect_success().expect_text(volume.name());
    }
    sh("multipath -r");
    sh(format!("dmsetup message {volume} 0 fail_path /dev/sdb"));
    eventually("the checker to reinstate the path", || {
        !sh(format!("dmsetup status {volume}")).contains(" F ")
    });

    agent.expect_quiet();
    assert_eq!(agent.metrics().count("busymount_flushes_total", &[]), 0);
}

#[test]
fn flushing_nothing_and_sweeping_past_devices_in_use_are_no_failures() {
    let volumes = [
        Volume::mounted(),
        Volume::blank(),
        Volume::blank(),
        Volume::blank(),
    ];
    let [mounted, under_lvm, swap, raw] = &volumes;
    sh(format!(
        "vgcreate quiet {}; lvcreate --zero n --size 4M --name data quiet",
        under_lvm.path()
    ));
    let _group = Cleanup::new("dmsetup remove --retry quiet-data");
    sh(format!("mkswap {0}; swapon {0}", swap.path()));
    let _swap = Cleanup::new(format!("swapoff {}", swap.path()));
    let _database = Process::holding(format!("exec 3<{}", raw.path()));
    settle_udev();
    let agent = Agent::start_with(Agent::NO_GRACE);

    try_sh("multipath -f no-such-map").expect_failure();
    // The last command flag wins, so this only lists.
    try_sh(format!("multipath -fl {mounted}")).expect_success();
    try_sh("multipath -F").expect_busy();

    assert!(volumes.iter().all(Volume::exists));
    agent.expect_quiet();
}

#[test]
fn a_new_map_in_the_place_of_a_flushed_one_is_not_that_map() {
    let agent = Agent::start();
    let volume = Volume::unmounted();
    let minor = volume.sysfs_name();
    let replace = || {
        volume.flush().expect_success();
        volume.create_map();
        assert_eq!(volume.sysfs_name(), minor);
        Process::holding(format!("exec 3<{}", volume.path()))
    };

    let opener = replace();
    agent.expect_quiet();
    drop(opener);

    // Stopped, the agent is sure to hear of the flush only when the new map is open.
    agent.signal(Signal::STOP);
    let _opener = replace();
    agent.signal(Signal::CONT);
    agent.expect_quiet();
    assert_eq!(agent.why(&volume).state, State::InUse);
}
