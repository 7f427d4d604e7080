//! The state directory's disk, when it fails. That costs history and a warning, and nothing else.

use std::time::Duration;

use scenarios::{
    Agent, Cleanup, LoopDisk, Scratch, Signal, State, Volume, busymount, episodes, eventually, sh,
    throughout, try_sh, within,
};

use crate::have_an_episode;

const SAVED: &str = "busymount_state_saved";

/// A directory with a filesystem of its own. Copies of its mount must be gone before it is.
fn own_filesystem(mount: &str) -> (Scratch, Cleanup) {
    let directory = Scratch::new();
    sh(format!("mount {mount} {directory}"));
    let cleanup = Cleanup::new(format!("umount {directory}"));
    (directory, cleanup)
}

fn expect_warning(agent: &Agent, cause: &str) {
    eventually(&format!("a warning of {cause:?}"), || {
        agent
            .events("state_failed")
            .iter()
            .any(|record| record.to_string().contains(cause))
    });
    assert_eq!(agent.metrics().count(SAVED, &[]), 0);
    busymount(&["history"]).expect_success().expect_text(cause);
}

fn expect_mended(agent: &Agent, episode_count: usize) {
    eventually("every episode to be saved", || {
        let from_disk = [
            "--socket=/nonexistent",
            "--state.directory",
            agent.state_directory(),
        ];
        agent.metrics().count(SAVED, &[]) == 1
            && busymount(&[&["history"], &from_disk[..]].concat())
                .stdout
                .matches("until it was freed")
                .count()
                == episode_count
    });
}

#[test]
fn a_disk_that_is_full_read_only_or_missing_is_warned_of_and_used_again() {
    let volume = Volume::staged();
    let (disk, _mounted) = own_filesystem("-t tmpfs -o size=256k,mode=0755,ro none");
    let agent = Agent::start_in(&format!("{disk}/state"));
    expect_warning(&agent, "Read-only file system");
    have_an_episode(&agent, &volume);
    sh(format!("mount -o remount,rw {disk}"));
    expect_mended(&agent, 1);
    assert_eq!(
        sh(format!("stat -c %a {disk}/state {disk}/state/state.json")),
        "700\n600"
    );

    sh(format!("cat /dev/zero >{disk}/filler || :"));
    have_an_episode(&agent, &volume);
    expect_warning(&agent, "No space left");
    // The agent may be making a file in it at the same moment.
    eventually("the directory to go", || {
        try_sh(format!("rm -r {disk}/state")).code == 0
    });
    sh(format!("rm {disk}/filler"));
    expect_mended(&agent, 2);
}

#[test]
fn a_disk_that_hangs_keeps_neither_answers_nor_the_next_agent() {
    let (volume, backing) = (Volume::staged(), LoopDisk::copy_of("/var/lib/blank/ext4"));
    let (disk, _mounted) = own_filesystem(backing.path());
    let mut first = Agent::start_in(disk.path());
    have_an_episode(&first, &volume);
    expect_mended(&first, 1);

    sh(format!("fsfreeze --freeze {disk}"));
    have_an_episode(&first, &volume);
    expect_warning(&first, "does not answer");

    first.signal(Signal::KILL);
    eventually("its port to close", || {
        scenarios::http_get(Agent::ADDRESS, "/healthz").is_none()
    });
    let second = first.successor();
    assert_eq!(second.why(&volume).state, State::InUse);
    assert_eq!(episodes(&[]).len(), 1);

    sh(format!("fsfreeze --unfreeze {disk}"));
    first.stop(Signal::KILL);
    have_an_episode(&second, &volume);
    expect_mended(&second, 2);
}

#[test]
fn a_power_cut_at_any_moment_leaves_a_file_that_can_be_read() {
    let (volume, disk) = (Volume::staged(), Volume::mounted());
    let agent = Agent::start_in(disk.mount_point());
    let _holder = volume.leak();
    let _retries = scenarios::Process::spawn(format!(
        "while :; do dmsetup remove {volume} 2>/dev/null || :; done"
    ));
    agent.wait_until_saved("busymount-state");
    sh(format!("sync --file-system {}", disk.mount_point()));

    let mut attempts = Vec::new();
    // Two writes can be a minute apart.
    within(Duration::from_mins(3), "a cut after a later write", || {
        // The copy has what had reached the disk, and nothing that was only in memory.
        sh(format!("dmsetup suspend --nolockfs {disk}"));
        let image = format!("{}/image", Scratch::new());
        sh(format!(
            "dd if={} of={image} bs=1M iflag=direct conv=sparse status=none; dmsetup resume {disk}",
            disk.disk()
        ));
        let (after, _mounted) = own_filesystem(&format!("-o loop {image}"));
        let found = episodes(&["--socket=/nonexistent", "--state.directory", after.path()]);
        attempts.push(
            found
                .first()
                .and_then(|episode| episode["attempts"].as_u64()),
        );
        attempts.len() >= 5 && attempts.first() < attempts.last()
    });
    assert!(attempts.is_sorted(), "{attempts:?}");
}

#[test]
fn a_damaged_file_is_set_aside_and_a_newer_one_left_alone() {
    let directory = Scratch::new();
    let file = directory.write(
        "state.json",
        r#"{"format":"busymount-state","version":1,"boo"#,
    );
    busymount(&["history", "--state.directory", directory.path()])
        .expect_code(2)
        .expect_text("damaged");
    let mut agent = Agent::start_in(directory.path());
    agent.event("state_damaged");
    expect_mended(&agent, 0);
    sh(format!("grep boo$ {file}.damaged"));

    agent.stop(Signal::TERM);
    let newer = r#"{"format":"busymount-state","version":99}"#;
    directory.write("state.json", newer);
    let agent = agent.successor();
    expect_warning(&agent, "format version 99");
    busymount(&["doctor"]).expect_text("format version 99");
    drop(agent);
    assert_eq!(sh(format!("cat {file}")), newer);
}

#[test]
fn an_idle_agent_writes_nothing_and_a_reboot_ends_its_episode() {
    let volume = Volume::staged();
    let mut agent = Agent::start_with(Agent::NO_GRACE);
    let _holder = volume.leak();
    volume.flush().expect_busy();
    agent.wait_until_saved(r#""state":"blocked""#);
    agent.stop(Signal::TERM);
    let file = format!("{}/state.json", agent.state_directory());
    let written = || std::fs::metadata(&file).unwrap().modified().unwrap();
    let by_the_last = written();
    let mut agent = agent.successor();
    eventually("the writes of its start to end", || {
        written() > by_the_last && written().elapsed().unwrap().as_secs() >= 5
    });
    let first = written();
    throughout(Duration::from_secs(10), "no write", || {
        agent.why(&volume);
        written() == first
    });

    agent.stop(Signal::TERM);
    sh(format!(
        "sed -i \"s/$(cat /proc/sys/kernel/random/boot_id)/another/\" {file}"
    ));
    let agent = agent.successor();
    assert_eq!(agent.event("resolved")["outcome"], "rebooted");
    assert_eq!(agent.why(&volume).json["failures"], 0);
    busymount(&["history"]).expect_text("before the node rebooted");
}
