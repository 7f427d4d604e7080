//! What stops an unmount. Each scenario checks the report, then does as it advises.

use scenarios::{
    Agent, Cause, Container, Fuse, Kind, Namespace, Process, Propagation, Scratch, State, Volume,
    busymount, sh, try_sh, why,
};

use crate::{blocked_by, expect_unmountable, follow, is_mounted, pod_directory, published};

#[test]
fn every_kind_of_reference_to_a_pods_volume_is_named_and_counted() {
    let volume = Volume::staged();
    let path = published(&pod_directory(), "pvc-1");
    let file = format!("{path}/file");
    sh(format!(
        "mount --bind {} {path}; echo data >{file}; mkdir {path}/bin; cp /bin/busybox {path}/bin/sleep",
        volume.mount_point()
    ));
    let _sibling = Process::holding(format!("cd {}", volume.mount_point()));
    let mut holders = vec![
        (
            Process::holding(format!("exec 3<{file} 4<&3 5>>{file}")),
            "fd",
        ),
        (Process::holding(format!("cd {path}")), "cwd"),
        (
            Process::holding(format!("exec {path}/bin/sleep inf")),
            "executable",
        ),
        (
            Process::holding(format!("exec chroot {path} /bin/sleep inf")),
            "executable",
        ),
        (Process::holding_by("mapping", &file), "mapping"),
        (
            Process::holding_by("socket", &format!("{path}/socket")),
            "socket",
        ),
        (Process::holding_by("in-flight", &file), "in_flight"),
        (Process::holding_by("thread-cwd", &path), "cwd"),
        (Process::holding_by("thread-fd", &file), "fd"),
    ];
    holders.extend(Process::holding_by_ring(&file).map(|it| (it, "io_uring")));
    let pids: Vec<_> = holders.iter().map(|(holder, _)| holder.pid()).collect();

    let report = blocked_by(&path, &pids);
    for (holder, via) in &holders[..3].iter().chain(&holders[4..]).collect::<Vec<_>>() {
        let entry = report
            .holders
            .iter()
            .find(|it| it.pid == Some(holder.pid()));
        assert_eq!(entry.unwrap().field("via"), via, "{report}");
    }
    assert_eq!(report.device_name(), volume.name());
    assert_eq!(report.json["volume"]["persistentvolume"], "pvc-1");
    let of_device = why(&volume).pids();
    assert!(pids.iter().all(|pid| of_device.contains(pid)));
    follow(&report, &path);
}

#[test]
fn a_loop_device_and_a_swap_file_are_in_the_way() {
    let volume = Volume::mounted();
    let path = volume.mount_point();
    sh(format!(
        "cd {path}; truncate -s 1M image; losetup --find image
         dd if=/dev/zero of=swap bs=1M count=1; mkswap --quiet swap; swapon swap; udevadm settle"
    ));

    let report = blocked_by(path, &[]);
    assert_eq!(report.causes(), [Cause::LoopDevice, Cause::Swap]);
    assert_eq!(why(format!("{path}/image")).causes(), [Cause::LoopDevice]);
    assert_eq!(why(format!("{path}/swap")).causes(), [Cause::Swap]);
    follow(&report, path);
}

#[test]
fn a_user_of_a_slave_copy_is_in_the_way_and_one_of_a_private_copy_is_not() {
    let volume = Volume::staged();
    let path = volume.mount_point();
    sh(format!("echo data >{path}/file"));
    let private = Namespace::copy_and(Propagation::Private, format!("exec 3<{path}/file"));
    let _idle = Namespace::copy(Propagation::Slave);
    let slave = Namespace::copy_and(Propagation::Slave, format!("exec 3<{path}/file"));

    let report = blocked_by(path, &[slave.pid()]);
    assert!(
        report.json["afterwards"]
            .to_string()
            .contains(&format!("\"pid\":{}", private.pid()))
    );
    assert!(report.advice().contains("release --at-risk"), "{report}");
    assert!(!report.advice().contains("ropagation"), "{report}");
    follow(&report, path);
}

#[test]
fn what_fails_now_comes_before_what_is_at_risk() {
    let (agent, volume) = (Agent::start(), Volume::staged());
    let path = published(&pod_directory(), "pvc-2");
    sh(format!(
        "mount --bind {} {path}; echo data >{path}/train.db",
        volume.mount_point()
    ));
    let _pod = Container::with_host_root(Propagation::Private);
    let scanner = Process::holding(format!("exec 5<{path}/train.db"));
    try_sh(format!("umount {path}")).expect_busy();

    let logged = agent.event("unmount_failed");
    assert_eq!(logged["holders"][0]["pid"], scanner.pid().0, "{logged}");
    for target in [&path, "pvc-2", volume.name()] {
        let text = busymount(&["why", target]).expect_code(1).stdout;
        let place = |words: &str| {
            text.find(words)
                .unwrap_or_else(|| panic!("no {words} in {text}"))
        };
        assert!(
            place("train.db open at fd 5") < place("private copy"),
            "{text}"
        );
        assert!(
            place(&format!("kill {}", scanner.pid())) < place("Later"),
            "{text}"
        );
    }
    let narrow = try_sh(format!("COLUMNS=72 busymount why {path}")).stdout;
    let is_fit = |line: &str| line.chars().count() <= 72 || line.contains("/var/lib/kubelet");
    assert!(
        narrow.lines().all(is_fit) && narrow.contains(&format!(" umount '{path}'\n")),
        "{narrow}"
    );
    follow(&why(&path), &path);
}

#[test]
fn any_filesystem_and_any_bind_has_its_users_named() {
    let pod = pod_directory();
    let token = format!("{pod}/volumes/kubernetes.io~projected/token");
    let (root, file, dev) = (
        format!("{pod}/rootfs"),
        format!("{pod}/hosts"),
        format!("{pod}/dev"),
    );
    sh(format!(
        "mkdir -p {token} {root} {dev} {pod}/lower {pod}/upper {pod}/work; cd {pod}; echo a >lower/file; touch hosts
         mount -t tmpfs tmpfs {token}; echo a >{token}/file
         modprobe overlay; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay {root}
         mount --bind /etc/hosts {file}; mount --bind /dev {dev}"
    ));
    for (path, open) in [
        (&token, format!("{token}/file")),
        (&root, format!("{root}/file")),
        (&file, file.clone()),
        (&dev, format!("{dev}/null")),
    ] {
        let holder = Process::holding(format!("exec 7<{open}"));

        let report = blocked_by(path, &[holder.pid()]);
        let process = report.only(Kind::Process);
        assert_eq!(
            (process.field("fd"), process.field("file")),
            (&7.into(), &open.into())
        );
        follow(&report, path);
    }
}

#[test]
fn mounts_below_are_unmounted_deepest_first() {
    let volume = Volume::mounted();
    let top = volume.mount_point();
    sh(format!(
        "cd {top}; mkdir -p a c/hidden; mount -t tmpfs a a; mkdir a/b; mount -t tmpfs b a/b; mount -t tmpfs again a/b
         mount -t tmpfs hidden c/hidden; mount -t tmpfs cover c"
    ));
    let deepest = Process::holding(format!("cd {top}/a/b"));
    let middle = Process::holding(format!("cd {top}/a"));

    let report = blocked_by(top, &[deepest.pid(), middle.pid()]);
    assert_eq!(report.causes(), [Cause::MountBelow]);
    assert_eq!(report.holders_of_kind(Kind::Mount).len(), 5);
    follow(&report, top);
}

#[test]
fn what_stops_a_read_only_remount_is_shown() {
    let volume = Volume::mounted();
    let path = volume.mount_point();
    sh(format!(
        "cd {path}; echo a >old; echo a >log; echo a >idle; ln log link"
    ));
    let mapper = Process::holding_by("mapping", &format!("{path}/old"));
    let writer = Process::holding(format!("cd {path}; exec 3<idle 4>>log; rm old"));
    try_sh(format!("mount -o remount,ro {path}")).expect_busy();

    let report = blocked_by(path, &[mapper.pid(), writer.pid()]);
    assert_eq!(
        report.holders[0].field("file"),
        &format!("{path}/log"),
        "{report}"
    );
    assert_eq!(report.holders[0].field("writes"), true);
    assert_eq!(
        report.holders[1].field("file"),
        &format!("{path}/old (deleted)")
    );
    let by_link = why(format!("{path}/link"));
    assert_eq!(
        (by_link.subject(), by_link.pids()),
        ("file", vec![writer.pid()])
    );
    drop(writer);
    assert_eq!(why(format!("{path}/link")).state, State::Free);
    drop(mapper);
    expect_unmountable(path);
}

#[test]
fn an_orphaned_pod_has_its_bind_unmounted_before_its_directory_is_removed() {
    let (volume, pod) = (Volume::staged(), pod_directory());
    let bind = format!("{pod}/volume-subpaths/pvc-3/app/0");
    let data = format!("{}/data", volume.mount_point());
    sh(format!(
        "mkdir -p {bind} {data}; echo precious >{data}/file; mount --bind {data} {bind}"
    ));
    let _elsewhere = Process::holding(format!("cd {data}"));
    try_sh(format!("rmdir {bind}")).expect_busy();

    for target in [pod.rsplit('/').next().unwrap(), &pod] {
        let report = why(target);
        assert_eq!(
            (report.subject(), report.mount_paths()),
            ("directory", vec![&*bind])
        );
        assert!(
            report.pids().is_empty() && report.advice().contains("would erase"),
            "{report}"
        );
    }
    follow(&why(&pod), &bind);
    assert_eq!(why(&pod).state, State::Free);
    assert_eq!(sh(format!("rm -r {pod}; cat {data}/file")), "precious");
}

#[test]
fn a_reference_that_is_not_found_is_unexplained() {
    let directory = Scratch::new();
    sh(format!(
        "mount -t tmpfs tmpfs {directory}; mkfifo {directory}/fifo"
    ));
    // Until a writer comes, it has the mount and no descriptor.
    let opener = Process::spawn(format!("exec cat {directory}/fifo")).once_named("cat");
    scenarios::eventually("it to wait", || opener.pid().is_in("fifo_open"));
    try_sh(format!("umount {directory}")).expect_busy();

    let report = why(&directory);
    assert_eq!(
        (report.state, report.causes()),
        (State::InUse, vec![Cause::Unexplained])
    );
    drop(opener);
    expect_unmountable(&directory);
    assert!(!is_mounted(&directory));
}

#[test]
fn the_original_of_a_recursive_bind_stays_with_its_users() {
    let (live, jail) = (Scratch::new(), Scratch::new());
    sh(format!(
        "mount -t tmpfs live {live}; mkdir {live}/db {jail}/live; mount -t tmpfs db {live}/db; echo kept >{live}/db/file
         mount --rbind {live} {jail}/live"
    ));
    let user = Process::holding(format!("cd {live}/db"));

    let of_inner = why(format!("{jail}/live/db"));
    assert!(
        of_inner
            .advice()
            .contains(&format!("takes {live}/db along")),
        "{of_inner}"
    );
    assert!(why(&jail).pids().is_empty());
    follow(
        &blocked_by(format!("{jail}/live"), &[]),
        format!("{jail}/live"),
    );
    assert_eq!(sh(format!("cat {live}/db/file")), "kept");
    drop(user);
    follow(&why(&live), &live);
}

#[test]
fn a_fuse_daemon_is_not_ended_for_the_mount_that_it_reads() {
    let volume = Volume::mounted();
    let fuse = Fuse::showing(volume.mount_point(), "");

    let report = blocked_by(volume.mount_point(), &[fuse.pid()]);
    assert!(
        !report.advice().contains("kill") && report.advice().contains(&format!("why {fuse}")),
        "{report}"
    );
}

#[test]
fn a_covered_mount_names_its_cover() {
    let top = Scratch::new();
    sh(format!(
        "mkdir -p {top}/a/b; mount -t tmpfs under {top}/a/b; mount -t tmpfs cover {top}/a"
    ));
    try_sh(format!("umount {top}/a/b")).expect_failure();

    let report = why(format!("{top}/a/b"));
    assert!(
        report.state == State::InUse && report.advice().contains(&format!("why {top}/a ")),
        "{report}"
    );
    follow(&why(&top), format!("{top}/a/b"));
}

#[test]
fn among_many_mounts_the_one_in_use_comes_first() {
    let top = Scratch::new();
    sh(format!("mount -t tmpfs top {top}"));
    let at = |name: u32| format!("{top}/{name}");
    for name in (0..60).chain([59; 100]) {
        std::fs::create_dir_all(at(name)).unwrap();
        rustix::mount::mount(
            "one",
            at(name),
            "tmpfs",
            rustix::mount::MountFlags::empty(),
            None,
        )
        .unwrap();
    }
    let user = Process::holding(format!("cd {}", at(0)));

    let report = why(&top);
    assert_eq!(report.holders[0].held_by[0].pid, Some(user.pid()));
    assert_eq!(report.holders[1].field("count"), 101);
    drop(user);
    sh(format!("umount --lazy {top}"));
}
