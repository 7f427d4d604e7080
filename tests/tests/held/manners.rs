//! How busymount behaves while it looks: it holds nothing, keeps it short, and shows names as text.

use std::{
    fs,
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
    thread,
};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use scenarios::{
    Agent, Kind, Namespace, Process, Propagation, Scratch, Volume, busymount, sh, why,
};

#[test]
fn asking_in_a_loop_never_fails_an_unmount_or_opens_the_device() {
    let volume = Volume::unmounted();
    let _agent = Agent::start();
    let (done, answers) = (AtomicBool::new(false), AtomicU32::new(0));
    let opens = || sh(format!("cat /sys/block/{}/stat", volume.sysfs_name()));

    let before = opens();
    let trace = sh(format!(
        "strace -f -e trace=open,openat,openat2 busymount why {} --socket /none 2>&1",
        volume.path()
    ));
    let of_device = trace
        .lines()
        .filter(|call| call.contains("\"/dev/") && !call.contains("/dev/mapper/control"))
        // Rust's way to random numbers on an old kernel that has just booted.
        .filter(|call| !call.contains("/dev/urandom"));
    assert!(
        trace.contains("/sys/class/block") && of_device.count() == 0,
        "{trace}"
    );
    assert_eq!(opens(), before);

    thread::scope(|scope| {
        for socket in ["/none", "/run/busymount/agent.sock"] {
            let (done, answers, path) = (&done, &answers, volume.path());
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    assert!(busymount(&["why", &path, "--socket", socket]).code < 2);
                    answers.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let cycle = || {
            mount(
                volume.path(),
                volume.mount_point(),
                "ext4",
                MountFlags::empty(),
                None,
            )?;
            unmount(volume.mount_point(), UnmountFlags::empty())
        };
        let mut cycles =
            std::iter::repeat_with(cycle).take_while(|_| answers.load(Ordering::Relaxed) < 12);
        let failure = cycles.find(Result::is_err);
        done.store(true, Ordering::Relaxed);
        assert_eq!(failure, None);
    });
    volume.flush().expect_success();
}

#[test]
fn hostile_names_stay_text_in_every_output() {
    let agent = Agent::start();
    let volume = Volume::mounted();
    let odd = r#""$(printf 'a\n"\033[2J\377<b>$(x)')""#;
    let directory = Scratch::new();
    let holder = Process::spawn(format!(
        r"cd {directory}; mkdir {odd}
          exec unshare --mount sh -ec 'mount --move {} $0; printf %s $1 >/proc/self/comm; mkfifo f; read _ <f' ./* x",
        volume.mount_point()
    ).replace("$0", r#""$0""#).replace("$1", r#""${0#./}""#));
    scenarios::eventually("its name", || {
        holder
            .pid()
            .command()
            .is_some_and(|name| name.contains("<b>"))
    });
    volume.unmount();
    volume.flush().expect_busy();

    let shown = r#"a\x0a"\x1b[2J\xff<b>$(x)"#;
    let report = agent.why(&volume);
    assert_eq!(report.only(Kind::Process).field("command"), shown);
    assert_eq!(report.mount_paths(), [format!("{directory}/{shown}")]);
    let metrics = agent.metrics_with("busymount_device_holder_info", &[("holder_command", shown)]);
    let page = agent.get("/").1;
    assert!(page.contains("&lt;b&gt;$(x)"), "{page}");
    let commands: [&[&str]; 4] = [
        &["why", volume.name()],
        &["check"],
        &["history"],
        &["release", volume.name()],
    ];
    let outputs = commands.map(|arguments| busymount(arguments).expect_text(shown).text());
    for output in outputs
        .iter()
        .chain([&page, &agent.log(), &metrics.to_string()])
    {
        assert!(
            !output.contains(['\x1b', '\u{fffd}']) && !output.contains("a\n\""),
            "{output:?}"
        );
    }
    assert!(!agent.records().is_empty());
}

#[test]
fn many_holders_make_a_short_report_that_counts_the_rest() {
    let volume = Volume::mounted();
    let crowded = Namespace::copy_and(
        Propagation::Private,
        "for _ in $(seq 30); do sleep inf & done",
    );
    let _many = Process::holding("for _ in $(seq 59); do busybox unshare -m sleep inf & done");
    scenarios::eventually("sixty copies", || {
        let namespaces = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|process| fs::read_link(process.path().join("ns/mnt")).ok());
        namespaces.collect::<std::collections::BTreeSet<_>>().len() > 60
            && !sh("cat /proc/*/comm || true").contains("busybox")
    });
    volume.unmount();

    let report = why(&volume);
    let filesystem = report.only(Kind::Filesystem);
    assert_eq!(
        (filesystem.held_by.len(), filesystem.field("omitted")),
        (50, &10.into())
    );
    let namespace = &filesystem.held_by[0].held_by[0];
    assert_eq!(
        (namespace.inode, namespace.field("omitted")),
        (Some(crowded.inode()), &21.into())
    );
    let text = busymount(&["why", volume.name()])
        .expect_text("and 30 more")
        .expect_text("and 10 more")
        .stdout;
    assert!(text.lines().count() < 170, "{text}");
    let all = busymount(&["why", volume.name(), "--all"]).stdout;
    assert_eq!(all.matches("mount namespace").count(), 60);
}
