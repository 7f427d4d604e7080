//! A node whose storage has stopped answering. busymount must not stop with it.

use std::time::{Duration, Instant};

use scenarios::{
    Agent, Cause, Kind, Process, Report, Scratch, Signal, Volume, busymount, eventually,
    pause_udev, resume_udev, settle_udev, sh, why,
};

use crate::advice::{expect_sound_advice, follow};

/// Asserts that the agent serves, and that `why` answers in the promised time.
#[track_caller]
fn promptly(agent: &Agent, volume: &Volume) -> Report {
    let start = Instant::now();
    let report = agent.why(volume);
    assert!(
        start.elapsed() < Duration::from_secs(2),
        "it took {:?}",
        start.elapsed()
    );
    assert_eq!(agent.metrics().count("busymount_up", &[]), 1);
    expect_sound_advice(&report);
    scenarios::expect_same_from_snapshot(volume, &report);
    report
}

#[track_caller]
fn expect_no_restart(report: &Report) {
    assert!(
        report
            .commands()
            .iter()
            .all(|command| command.starts_with("dmsetup ")),
        "{report}"
    );
    assert!(!report.advice().contains("restart"), "{report}");
}

fn stuck_reader(volume: &Volume) -> Process {
    let reader = Process::spawn(format!(
        "exec dd if={} of=/dev/null iflag=direct count=1",
        volume.path()
    ))
    .once_named("dd");
    let is_reading = || {
        std::fs::read_to_string(format!("/proc/{}/syscall", reader.pid()))
            .is_ok_and(|call| call.starts_with(&format!("{} 0x0 ", libc::SYS_read)))
    };
    eventually("the read to block", || {
        reader.pid().is_stuck() && is_reading()
    });
    reader
}

#[test]
fn a_reader_behind_dead_paths_or_a_suspended_map_cannot_be_killed() {
    let volume = Volume::unmounted();
    // udev would read the map when its path fails, and be stuck too.
    pause_udev();
    let agent = Agent::start();

    for (sicken, io) in [
        (None, "queued"),
        (Some("dmsetup suspend --noudevsync"), "suspended"),
    ] {
        match sicken {
            Some(command) => drop(sh(format!("{command} {volume}"))),
            None => volume.lose_path(),
        }
        let mut reader = stuck_reader(&volume);

        let report = promptly(&agent, &volume);
        assert_eq!(
            (report.causes(), report.pids()),
            (vec![Cause::NoPaths], vec![reader.pid()])
        );
        assert_eq!(report.json["device"]["io"], io);
        expect_no_restart(&report);

        let command = report.commands()[0];
        sh(format!(
            "{command} --noudevsync; dmsetup message {volume} 0 reinstate_path {}",
            volume.disk()
        ));
        reader.wait();
    }
    resume_udev();
    settle_udev();
    volume.flush().expect_success();
}

#[test]
fn a_holder_that_was_killed_is_stuck_in_its_unmount() {
    let volume = Volume::mounted();
    let holder = volume.leak();
    let agent = Agent::start();
    pause_udev();
    volume.lose_path();
    expect_no_restart(&promptly(&agent, &volume));

    holder.pid().signal(Signal::KILL);
    eventually("its exit to block", || holder.pid().is_stuck_in_unmount());

    let report = promptly(&agent, &volume);
    assert_eq!(
        (report.causes(), report.pids()),
        (vec![Cause::StuckUnmount], vec![holder.pid()])
    );
    assert_eq!(report.only(Kind::Process).field("via"), "unmounting");
    assert!(
        ["restore a path", "loses unwritten data"]
            .iter()
            .all(|cure| report.advice().contains(cure)),
        "{report}"
    );
    expect_no_restart(&report);
    sh(report.commands()[0]);
    resume_udev();
    volume.restore_path();
    follow(&report, &volume);
}

/// Writeback and ext4's lazy initialisation keep the filesystem's lock as `sync` does.
#[test]
fn an_unmount_that_waits_for_a_stuck_sync_is_stuck_too() {
    let volume = Volume::mounted();
    // This leaves the next `sync` no other filesystem to wait for.
    sh(format!("sync; echo late >{}/file", volume.mount_point()));
    let holder = volume.leak();
    pause_udev();
    volume.lose_path();
    let stuck_sync = |waiting_in: &str| {
        let sync = Process::spawn("exec sync").once_named("sync");
        eventually("the sync to block", || sync.pid().is_stuck_in(waiting_in));
        sync
    };
    let first = stuck_sync("sync_inodes_sb");
    holder.pid().signal(Signal::KILL);
    eventually("its exit to block", || holder.pid().is_stuck_in_unmount());
    // It waits for the same lock, and unmounts nothing.
    let second = stuck_sync("iterate_supers");

    let report = why(&volume);
    assert_eq!(
        (report.causes(), report.pids()),
        (vec![Cause::StuckUnmount], vec![holder.pid()]),
        "{report}"
    );
    assert_eq!(report.only(Kind::Process).field("via"), "unmounting");
    expect_no_restart(&report);

    resume_udev();
    volume.restore_path();
    drop((first, second));
    eventually("the device to be free", || volume.open_count() == 0);
    volume.flush().expect_success();
}

#[test]
fn an_unmount_that_waits_behind_a_stuck_one_is_not_blamed_on_a_target() {
    let volumes = [Volume::mounted(), Volume::mounted()];
    let holder = volumes[0].leak();
    volumes[1].unmount();
    pause_udev();
    volumes.iter().for_each(Volume::lose_path);
    holder.pid().signal(Signal::KILL);
    eventually("its exit to block", || holder.pid().is_stuck_in_unmount());

    // The kernel chooses which comes first.
    let [mut stuck, mut waiting] = volumes.each_ref();
    if why(stuck).causes() != [Cause::StuckUnmount] {
        (stuck, waiting) = (waiting, stuck);
    }
    assert_eq!(why(stuck).pids(), [holder.pid()]);
    sh(format!(
        "dmsetup message {waiting} 0 reinstate_path {}",
        waiting.disk()
    ));
    let report = why(waiting);
    assert_eq!(report.causes(), [Cause::Unexplained], "{report}");
    let advice = report.advice();
    assert!(
        advice.contains("whose unmount is stuck") && !advice.contains("target"),
        "{report}"
    );
    busymount(&["check"]).expect_text("is unmounting it");

    resume_udev();
    stuck.restore_path();
    for volume in &volumes {
        eventually("the device to be free", || volume.open_count() == 0);
        volume.flush().expect_success();
    }
}

#[test]
fn any_dead_device_that_an_unmount_would_write_to_rules_out_ending_the_holder() {
    let (main, journal, directory) = (Volume::blank(), Volume::blank(), Scratch::new());
    let image = sh(format!(
        "mkfs.ext4 -q -b 4096 -O journal_dev {1} >&2; mkfs.ext4 -qF -b 4096 -J device={1} {0} >&2; mount -o journal_path={1} {0} {2}
         truncate -s 1M {2}/image; mkfs.vfat {2}/image >/dev/null; image=$(losetup --find --show {2}/image)
         mount $image {directory}; udevadm settle; echo $image",
        main.path(),
        journal.path(),
        main.mount_point()
    ));
    pause_udev();
    let holder = scenarios::Namespace::copy(scenarios::Propagation::Private);
    sh(format!("umount {directory}"));

    journal.lose_path();
    for device in [main.name(), journal.disk()] {
        expect_no_restart(&why(device));
    }
    sh(format!(
        "dmsetup message {journal} 0 reinstate_path {}",
        journal.disk()
    ));
    main.lose_path();
    expect_no_restart(&why(&image));

    sh(format!(
        "dmsetup message {main} 0 reinstate_path {}",
        main.disk()
    ));
    resume_udev();
    drop(holder);
    sh(format!(
        "udevadm settle; losetup --detach {image}; udevadm settle"
    ));
    // The loop device lets go of its file a moment later.
    eventually("the unmount", || {
        scenarios::try_sh(format!("umount {}", main.mount_point())).code == 0
    });
}

#[test]
fn a_holder_that_hangs_on_fuse_is_named() {
    let volume = Volume::mounted();
    let agent = Agent::start();
    let hung = Scratch::new();
    let server = Process::holding(format!(
        "modprobe fuse; exec 3<>/dev/fuse; mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung {hung}"
    ));
    let holder =
        Process::spawn(format!("exec unshare --mount stat {hung}/file")).once_named("stat");
    eventually("it to wait for the server", || holder.pid().is_in("fuse"));
    volume.unmount();
    volume.flush().expect_busy();

    let report = promptly(&agent, &volume);
    assert_eq!((report.complete, report.pids()), (true, vec![holder.pid()]));
    drop(holder);
    // A path that cannot be looked up is an unknown device.
    busymount(&["why", &format!("{hung}/device")]).expect_code(2);
    drop(server);
    sh(format!("umount {hung}"));
}
