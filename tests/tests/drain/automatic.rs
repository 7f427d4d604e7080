//! `run --release.automatic`

use std::time::{Duration, Instant};

use scenarios::{
    Agent, Container, Namespace, Process, Propagation, Scratch, Volume, eventually, sh, throughout,
    wait_for, within,
};

use crate::has_copy;

const RELEASED: &str = "busymount_copies_released_total";
/// Longer than the agent takes to act, where it does.
const A_WHILE: Duration = Duration::from_secs(4);

fn start(grace: &str, more: &[&str]) -> Agent {
    Agent::start_with(&[&["--release.automatic", "--leak.grace", grace], more].concat())
}

fn wait_until_skipped(agent: &Agent, reason: &str) {
    wait_for(reason, || {
        let mut skips = agent.events("release_skipped").into_iter();
        skips.find(|record| record["reason"] == reason)
    });
}

#[test]
fn a_copy_goes_once_it_has_outlasted_the_grace_and_is_logged_and_counted() {
    let grace = Duration::from_secs(6);
    let agent = start("6s", &[]);
    let volume = Volume::staged();
    let started = Instant::now();
    let pod = Container::spec()
        .bind("/", "/host", Propagation::Private)
        .bind(volume.mount_point(), "/data", Propagation::Private)
        .start();

    within(grace + Duration::from_secs(20), "the copy to go", || {
        !has_copy(pod.pid(), &volume)
    });

    assert!(started.elapsed() >= grace);
    let record = agent.event("release");
    assert_eq!(
        (&record["automatic"], &record["result"], &record["device"]),
        (&true.into(), &"unmounted".into(), &volume.name().into())
    );
    assert_eq!(record["path"], format!("/host{}", volume.mount_point()));
    assert_eq!(agent.metrics().count(RELEASED, &[("automatic", "true")]), 1);
    pod.try_sh("ls /data/lost+found").expect_success();
}

#[test]
fn it_leaves_listed_workloads_busy_copies_and_what_an_unmount_of_those_would_reach() {
    let volume = Volume::staged();
    let (directory, programs) = (volume.mount_point(), Scratch::new());
    sh(format!("cp /bin/sleep {programs}/nightly-backup-agent"));
    let master = Namespace::copy_and(Propagation::Private, "mount --make-rshared /");
    let listed = Process::spawn(format!(
        "exec nsenter --mount --target {} unshare --mount --propagation slave {programs}/nightly-backup-agent inf",
        master.pid()
    ))
    .once_named("nightly-backup-");
    let (busy, plain) = (
        Namespace::copy(Propagation::Private),
        Namespace::copy(Propagation::Private),
    );
    let user = Process::holding(format!("exec 3</proc/{}/root{directory}", busy.pid()));

    let agent = start("0s", &["--release.exclude", "other, nightly-backup-agent"]);

    eventually("the plain copy to go", || !has_copy(plain.pid(), &volume));
    for reason in ["excluded", "busy", "propagates"] {
        wait_until_skipped(&agent, reason);
    }
    assert!(has_copy(busy.pid(), &volume));
    drop(user);
    eventually("the copy that was busy to go", || {
        !has_copy(busy.pid(), &volume)
    });
    assert!(has_copy(master.pid(), &volume) && has_copy(listed.pid(), &volume));
    assert_eq!(agent.events("release_skipped").len(), 3);
}

#[test]
fn it_ends_no_filesystem_and_acts_on_no_inference() {
    let (leaked, listed, unlisted) = (Volume::staged(), Volume::mounted(), Volume::mounted());
    // For all that the kernel shows, it may have mounted the disk there itself.
    let holder = Namespace::copy_and(
        Propagation::Private,
        format!("mount -t tmpfs none {}", Scratch::new()),
    );
    leaked.unmount();

    let agent = start("0s", &["--at-risk.paths", listed.mount_point()]);

    wait_until_skipped(&agent, "inferred");
    throughout(A_WHILE, "every copy to stay", || {
        [&leaked, &listed, &unlisted]
            .iter()
            .all(|it| has_copy(holder.pid(), it))
    });
    let seen = Namespace::copy(Propagation::Private);
    eventually("a copy that it saw made to go", || {
        !has_copy(seen.pid(), &listed)
    });
    assert!(has_copy(seen.pid(), &unlisted) && has_copy(holder.pid(), &listed));
}

#[test]
fn it_keeps_to_its_limit() {
    let volume = Volume::staged();
    let holders = [(); 3].map(|()| Namespace::copy(Propagation::Private));
    let left = || {
        holders
            .iter()
            .filter(|it| has_copy(it.pid(), &volume))
            .count()
    };

    let agent = start("0s", &["--release.limit", "2"]);

    wait_until_skipped(&agent, "rate_limited");
    eventually("two copies to go", || left() == 1);
    throughout(A_WHILE, "the third to stay", || left() == 1);
}
