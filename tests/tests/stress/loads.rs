//! The largest loads, under the chart's memory limit. `cargo xtask bench` has their times.

use std::{collections::BTreeSet, fs, process::Command, thread, time::Duration};

use rustix::{
    fs::{Mode, OFlags},
    mount::{MountFlags, mount},
};
use scenarios::{
    Agent, Cleanup, Fleet, Kind, LightPod, Outcome, Process, Report, Scratch, busymount, sh,
    try_sh, why, within,
};

const CGROUP: &str = "/sys/fs/cgroup/limited";
const HOLDERS: &str = "busymount_device_holder_info";

/// An agent in a cgroup like its container's.
fn limited_agent() -> Agent {
    let limit = sh(
        "sed -n '/^  limits:/,/^[a-z]/ s/^ *memory: \\(.*\\)i$/\\1/p' /checkout/deploy/helm/busymount/values.yaml",
    );
    sh(format!(
        "echo +memory >/sys/fs/cgroup/cgroup.subtree_control; mkdir -p {CGROUP}; echo {limit} >{CGROUP}/memory.max"
    ));
    Agent::spawn(&enter(), Agent::NO_GRACE).once_ready()
}

fn enter() -> String {
    format!(r#"sh -c 'echo $$ >{CGROUP}/cgroup.procs; exec "$@"' -"#)
}

/// As by `kubectl exec`, which counts against the same limit.
fn exec(command: &str) -> Outcome {
    try_sh(format!("exec {} {command}", enter()))
}

#[track_caller]
fn expect_none_killed() {
    let events = fs::read_to_string(format!("{CGROUP}/memory.events")).unwrap();
    assert!(events.contains("\noom_kill 0\n"), "{events}");
}

#[test]
fn in_a_full_drain_every_volume_and_every_workload_is_named() {
    let (volumes, workloads) = (250, 50);
    let fleet = Fleet::new(volumes);
    let pods = fleet.copy_into_pods(workloads);
    fleet.unmount_all();
    let agent = limited_agent();

    try_sh(format!("multipath -f {}", fleet.names[0])).expect_busy();
    let metrics = agent.metrics_with("busymount_device_blocked", &[]);
    let holders = metrics.series(HOLDERS, &[]);
    let named = |label| {
        holders
            .iter()
            .map(|it| it.label(label))
            .collect::<BTreeSet<_>>()
            .len()
    };
    assert_eq!(
        [named("device"), named("holder_workload")],
        [volumes, workloads]
    );
    assert!(metrics.samples().len() <= 3000);
    let omitted = metrics.count("busymount_series_omitted", &[]);
    assert_eq!(omitted, (volumes * workloads - holders.len()) as u64);

    let summary = exec("busymount check")
        .expect_code(1)
        .expect_text("1 blocked, 249 leaked")
        .expect_text("busymount release --all --apply");
    assert!(summary.stdout.lines().count() <= 100, "{summary}");
    let json = exec("busymount check --json").expect_code(1).stdout;
    let reports: Vec<_> = serde_json::from_str(&json).unwrap();
    let everyone: Vec<_> = pods.iter().map(LightPod::pid).collect();
    let reports = reports.into_iter().map(Report::from_json);
    assert_eq!(reports.filter(|it| it.pids() == everyone).count(), volumes);

    drop(pods);
    within(Duration::from_mins(3), "the series to go", || {
        !agent.metrics().has(HOLDERS, &[])
    });
    expect_none_killed();
}

#[test]
fn past_fifty_pods_the_rest_are_counted_and_checks_at_once_take_turns() {
    let (volumes, workloads) = (40, 60);
    let fleet = Fleet::new(volumes);
    let _pods = fleet.copy_into_pods(workloads);
    fleet.unmount_all();
    let agent = limited_agent();

    let metrics = agent.metrics_with("busymount_device_leaked", &[]);
    let omitted = metrics.count("busymount_series_omitted", &[]);
    let exported = metrics.series(HOLDERS, &[]).len();
    assert_eq!(omitted, (volumes * workloads - exported) as u64);

    let check = || busymount(&["check"]).expect_code(1);
    check().expect_text("and at least 40 more holders");
    busymount(&["why", &fleet.names[0]]).expect_text("and at least 47 more");
    let peak = agent.pid().kib("VmHWM");
    thread::scope(|scope| {
        for _ in 0..30 {
            scope.spawn(|| {
                let said = check().expect_text("40 leaked");
                assert!(!said.stderr.contains("going on without it"), "{said}");
            });
        }
    });
    let grown = agent.pid().kib("VmHWM") - peak;
    println!("its peak grew by {grown} KiB");
    assert!(grown < 6144);
}

#[test]
fn bystanders_descriptors_cost_no_memory() {
    let fleet = Fleet::new(1);
    let name = &fleet.names[0];
    Fleet::mount(name);
    // Whoever is in the copy can be found only among all open files.
    let setup = format!("exec hold descriptors {} 50000", Fleet::mount_point(name));
    let holder =
        Process::spawn(format!("exec unshare --mount sh -c '{setup}'")).once_named("holding");
    Fleet::unmount(name).unwrap();
    let agent = limited_agent();
    let peak = agent.pid().kib("VmHWM");

    let _bystanders = Process::holding_by("descriptors", "/etc/hosts 3000000");
    try_sh(format!("multipath -f {name}")).expect_busy();

    assert_eq!(
        agent.event("flush_failed")["holders"][0]["pid"],
        holder.pid().0
    );
    let grown = agent.pid().kib("VmHWM") - peak;
    assert!(grown < 4096, "its peak grew by {grown} KiB");
    exec(&format!("busymount release {name} --socket /dev/null"))
        .expect_code(1)
        .expect_text("open on the copy");
    expect_none_killed();
}

#[test]
fn a_process_with_many_files_is_one_holder_and_leaves_nothing_unexplained() {
    let fleet = Fleet::new(1);
    let (name, path) = (&fleet.names[0], Fleet::mount_point(&fleet.names[0]));
    Fleet::mount(name);
    let _user = Process::holding_by("files", &format!("{path} 2000"));

    let report = why(&path);

    assert_eq!(report.all_holders().len(), 1, "{report}");
    assert_eq!(report.only(Kind::Process).field("other_references"), 1999);
}

#[test]
fn bystanders_crowd_out_no_holder_and_a_report_on_them_all_says_that_it_is_cut() {
    let (theirs, ours) = (Scratch::new(), Scratch::new());
    let _mounts = Cleanup::new(format!("umount --lazy {theirs} {ours}"));
    let tmpfs = |path: String| {
        fs::create_dir_all(&path).unwrap();
        mount("none", &path, "tmpfs", MountFlags::empty(), None).unwrap();
        path
    };
    let [theirs, ours] = [&theirs, &ours].map(|it| tmpfs(it.to_string()));
    let open = |index| {
        rustix::fs::open(
            tmpfs(format!("{theirs}/{index}")),
            OFlags::RDONLY,
            Mode::empty(),
        )
    };
    // Each process that starts now inherits them all.
    let files: Vec<_> = (0..400).map(|index| open(index).unwrap()).collect();
    let sleeper = |_| Process::start(Command::new("busybox").args(["sleep", "inf"]));
    let _bystanders: Vec<_> = (0..130).map(sleeper).collect();
    drop(files);
    let paths = ["a", "b", "c"].map(|name| tmpfs(format!("{ours}/{name}")));
    let users = paths
        .each_ref()
        .map(|it| Process::holding(format!("exec 3>{it}/file")));

    for suffix in ["", "/file"] {
        let targets = paths.each_ref().map(|it| format!("{it}{suffix}"));
        let file = Scratch::new().write(
            "node.json",
            sh(format!("busymount snapshot {}", targets.join(" "))),
        );
        for (target, user) in targets.iter().zip(&users) {
            let said = busymount(&["why", target, "--from", &file]).expect_code(1);
            assert!(!said.stdout.contains("incomplete"), "{said}");
            said.expect_text(&format!("pid {}", user.pid()));
        }
    }
    let cut = why(&theirs);
    assert!(
        cut.json["gaps"].to_string().contains("some are left out"),
        "{cut}"
    );
}
