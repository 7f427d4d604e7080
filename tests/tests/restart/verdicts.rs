//! Whose mount it is: with history, with history that has a hole, and with none.

use rustix::mount::{UnmountFlags, mount_bind, unmount};
use scenarios::{
    Agent, Basis, Cleanup, Container, Filesystem, Namespace, Process, Propagation, Scratch, Signal,
    State, Volume, busymount, check, sh, why,
};

use crate::verdict;

/// A job that mounts the volume for itself, on a directory that the node has too.
fn job_with_own_disk(volume: &Volume) -> Namespace {
    let mount = format!("mount {} {}", volume.path(), volume.mount_point());
    Namespace::copy_and(Propagation::Private, mount)
}

fn expect_release_refused(volume: &Volume, flags: &[&str]) {
    busymount(&[&["release", volume.name(), "--apply", "--json"], flags].concat())
        .expect_code(1)
        .expect_text("own_volume");
}

/// Fills the ring with mounts of the node's root filesystem, and runs `unseen` while it is full.
fn lose_events<T>(agent: &Agent, unseen: impl FnOnce() -> T) -> T {
    let (directory, lost) = (Scratch::new(), "busymount_events_lost_total");
    agent.signal(Signal::STOP);
    for _ in 0..3500 {
        mount_bind(directory.path(), directory.path()).unwrap();
        unmount(directory.path(), UnmountFlags::DETACH).unwrap();
    }
    let result = unseen();
    agent.signal(Signal::CONT);
    agent.catch_up();
    assert!(agent.metrics().count(lost, &[]) > 0);
    result
}

#[test]
fn a_jobs_own_disk_stays_its_own() {
    let mut agent = Agent::start_with(Agent::NO_GRACE);
    // vfat has no generation, and is known again by its mount. btrfs is made in a way of its own.
    let volumes = [Filesystem::Ext4, Filesystem::Vfat, Filesystem::Btrfs]
        .map(|kind| Volume::spec().filesystem(kind).unmounted());
    let _jobs = volumes.each_ref().map(job_with_own_disk);
    let expect_own = |agent: &Agent| {
        for volume in &volumes {
            assert_eq!(verdict(volume), (State::InUse, Basis::Observed));
        }
        agent.expect_quiet();
    };
    expect_own(&agent);

    agent.restart(Signal::TERM);
    expect_own(&agent);
    expect_release_refused(&volumes[0], &[]);

    agent.stop(Signal::KILL);
    let from_disk = ["--state.directory", agent.state_directory()];
    expect_release_refused(&volumes[1], &from_disk);
    busymount(&[&["why", volumes[1].name()], &from_disk[..]].concat())
        .expect_text("is in use")
        .expect_text("from the state file");

    assert_eq!(verdict(&volumes[0]), (State::InUse, Basis::Inferred));
    assert!(why(&volumes[0]).commands().is_empty());
    busymount(&["why", volumes[0].name()]).expect_text("what looks like a workload's own mount");
    expect_release_refused(&volumes[0], &[]);
}

#[test]
fn what_is_mounted_nowhere_or_has_no_generation_keeps_its_verdict() {
    let mut agent = Agent::start_with(Agent::NO_GRACE);
    let vfat = || Volume::spec().filesystem(Filesystem::Vfat).mounted();
    let (own, copied) = (Volume::unmounted(), vfat());
    let holder = copied.leak();
    let (device, directory) = (own.path(), own.mount_point());
    let _job = Namespace::copy_and(
        Propagation::Slave,
        format!("mount {device} {directory}; cd {directory}; umount -l ."),
    );
    let lazy = vfat();
    let _user = Process::holding(format!("cd {}; umount -l .", lazy.mount_point()));
    for volume in [&copied, &lazy] {
        volume.flush().expect_busy();
    }
    agent.expect_failures("multipath", 2);

    agent.stop(Signal::TERM);
    holder.sh(format!("mount -t tmpfs none {}", Scratch::new()));
    let agent = agent.successor();

    assert_eq!(verdict(&own), (State::InUse, Basis::Observed));
    assert_eq!(agent.metrics().count("busymount_device_blocked", &[]), 2);
    assert!(agent.events("resolved").is_empty());
}

#[test]
fn a_lost_event_costs_only_the_history_of_its_own_device() {
    let agent = Agent::start_with(Agent::NO_GRACE);
    let [seen, unseen] = [(); 2].map(|()| Volume::unmounted());
    // The mount that it made is gone, so only whole history shows whose the copy is.
    let copy_of_own = format!(
        "mount {} {}; exec unshare --mount sleep inf",
        seen.path(),
        seen.mount_point()
    );
    let _first = Namespace::copy_and(Propagation::Private, copy_of_own);
    agent.catch_up();

    let _second = lose_events(&agent, || job_with_own_disk(&unseen));

    assert_eq!(verdict(&seen), (State::InUse, Basis::Observed));
    assert_eq!(verdict(&unseen), (State::InUse, Basis::Inferred));
    agent.expect_quiet();
}

#[test]
fn a_volume_that_a_container_keeps_stays_leaked() {
    let mut agent = Agent::start_with(Agent::NO_GRACE);
    let volume = Volume::staged();
    let _pod = Container::spec()
        .bind(volume.mount_point(), "/data", Propagation::Private)
        .start();
    volume.unmount();
    let before = agent.why(&volume);
    agent.wait_until_saved(r#""state":"leaked""#);

    agent.restart(Signal::KILL);

    assert!(
        agent
            .metrics()
            .has("busymount_device_leaked", &[("device", volume.name())])
    );
    let after = agent.why(volume.handle());
    assert_eq!((after.state, after.basis), (State::Leaked, Basis::Observed));
    let unmount =
        |report: &scenarios::Report| report.json["holders"][0]["unmounted"]["pid"].clone();
    assert!(unmount(&after).is_number() && unmount(&after) == unmount(&before));
    assert!(after.advice().contains("has mounted this volume since"));

    drop(agent);
    assert_eq!(verdict(&volume), (State::Leaked, Basis::Inferred));
}

#[test]
fn a_volume_that_is_staged_between_two_scans_keeps_its_name_and_path() {
    let mut agent = Agent::start_with(Agent::NO_GRACE);
    agent.signal(Signal::STOP);
    // The number of a btrfs is not that of its device.
    let volumes =
        [Filesystem::Ext4, Filesystem::Btrfs].map(|kind| Volume::spec().filesystem(kind).staged());
    let _pod = Container::spec()
        .bind(volumes[0].mount_point(), "/data", Propagation::Private)
        .bind(volumes[1].mount_point(), "/logs", Propagation::Private)
        .start();
    volumes.iter().for_each(Volume::unmount);
    agent.signal(Signal::CONT);
    agent.catch_up();

    agent.restart(Signal::TERM);

    for volume in &volumes {
        let report = agent.why(volume.handle());
        assert_eq!(report.state, State::Leaked);
        assert_eq!(report.json["mount_path"], volume.mount_point());
        assert_eq!(report.json["history"][0]["event"], "mounted");
    }
}

#[test]
fn a_second_mount_of_a_btrfs_is_no_new_filesystem() {
    let agent = Agent::start();
    let volume = Volume::spec().filesystem(Filesystem::Btrfs).mounted();
    let first = agent.why(&volume).json["history"][0].take();

    sh(format!("mount {} {}", volume.path(), Scratch::new()));

    assert_eq!(first["event"], "mounted");
    assert_eq!(agent.why(&volume).json["history"][0], first);
}

#[test]
fn with_no_history_the_order_of_things_tells_a_copy_from_an_own_mount() {
    let [first, last, own] = [Volume::unmounted(), Volume::mounted(), Volume::unmounted()];
    // On Linux 7.3 a change of propagation counts too, so the holder makes none.
    let parent = first.mount_point().trim_end_matches("/volume");
    sh(format!(
        "mount --bind {parent} {parent}; mount --make-private {parent}"
    ));
    let _parent = Cleanup::new(format!("umount {parent}"));
    first.mount();
    let untouched = Process::spawn("exec unshare --mount --propagation unchanged sleep inf")
        .once_named("sleep");
    first.unmount();
    assert_eq!(verdict(&first), (State::Leaked, Basis::Proven));

    sh(format!(
        "nsenter --mount --target {} mount -t tmpfs none {parent}/volume/lost+found",
        untouched.pid()
    ));
    assert_eq!(verdict(&first), (State::Leaked, Basis::Inferred));
    drop(untouched);

    let pod = Container::spec()
        .privileged()
        .bind("/", "/host", Propagation::Private)
        .start();
    let mount = format!(
        "mount /host/dev/{} /host{}",
        own.sysfs_name(),
        own.mount_point()
    );
    pod.try_sh(mount).expect_success();
    last.unmount();
    assert_eq!(verdict(&last), (State::Leaked, Basis::Proven));
    assert_eq!(verdict(&own), (State::InUse, Basis::Inferred));
    expect_release_refused(&own, &[]);
}

#[test]
fn an_inferred_leak_pages_nobody_and_its_release_asks_first() {
    let volume = Volume::mounted();
    let _holder = Namespace::copy_and(
        Propagation::Private,
        format!("mount -t tmpfs none {}", Scratch::new()),
    );
    volume.unmount();
    let agent = Agent::start_with(Agent::NO_GRACE);

    let report = agent.why(&volume);
    assert_eq!(
        (report.state, report.basis),
        (State::Leaked, Basis::Inferred)
    );
    assert_eq!(report.commands(), [format!("busymount release {volume}")]);
    assert!(agent.metrics().has(
        "busymount_device_maybe_leaked",
        &[("device", volume.name())]
    ));
    agent.expect_quiet();
    busymount(&["check"]).expect_text("1 may be leaked");
    assert_eq!(check(&["--at-risk"]).len(), 1);

    let at_a_terminal =
        |answer| scenarios::release::at_a_terminal(&format!("release {volume} --apply"), answer);
    at_a_terminal("")
        .expect_code(1)
        .expect_text("only inferred")
        .expect_text("[y/N]");
    assert_eq!(volume.open_count(), 1);
    at_a_terminal("y").expect_success();
    volume.flush().expect_success();
}
