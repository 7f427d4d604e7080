//! Every way to name a subject, for every command that takes one.

use std::fs;

use scenarios::release::json;
use scenarios::{
    Agent, Cause, Container, Namespace, Process, Propagation, Report, Scratch, Snapshot, State,
    Volume, busymount, episodes, eventually, sh, try_sh, why,
};

use crate::{is_mounted, pod_directory, published};

#[test]
fn a_mount_point_is_found_however_it_is_spelled() {
    let (links, pod) = (Scratch::new(), pod_directory());
    let path = published(&pod, "pvc with space");
    let long = format!("/run/{}", pod.rsplit('/').next().unwrap());
    sh(format!(
        "mount -t tmpfs tmpfs '{path}'; cd {links}; ln -s '{path}' link; ln -s link again; ln -s {pod} pod
         ln -s '{}{path}' {long}; ln -s loop loop; echo 2 >/proc/sys/vm/drop_caches",
        "/.".repeat(40)
    ));
    let holder = Process::holding(format!("cd '{path}'"));
    let expect = |directory: &str, word: &str| {
        let outcome = try_sh(format!(
            "cd '{directory}'; exec busymount why --json '{word}'"
        ));
        let report = Report::from_json(json(&outcome.expect_code(1).stdout));
        assert_eq!(report.json["subject"]["path"], path, "for {word}");
        assert_eq!(report.pids(), [holder.pid()], "for {word}");
    };
    let ask = || {
        for word in [
            format!("{}//", path.replace("/pods/", "//pods/./")),
            format!("{path}/../mount"),
            format!("{path}:"),
            path.replace(' ', r"\040"),
            format!("/host{path}"),
            format!("/proc/{}/cwd", holder.pid()),
            format!("{links}/again"),
            long.clone(),
        ] {
            expect("/", &word);
        }
        expect(
            links.path(),
            "pod/volumes/kubernetes.io~csi/pvc with space/mount",
        );
        expect(&path, ".");
        busymount(&["why", &format!("{links}/loop")])
            .expect_code(2)
            .expect_text("symbolic links");
        busymount(&["why", &format!("{links}/nosuch")])
            .expect_code(2)
            .expect_text("nosuch");
    };

    ask();
    let _agent = Agent::start();
    ask();
    drop(holder);
    sh(format!("umount '{path}'"));
}

#[test]
fn a_pod_asks_about_the_nodes_paths() {
    let (directory, _agent) = (Scratch::new(), Agent::start());
    sh(format!("mount -t tmpfs tmpfs {directory}"));
    let holder = Process::holding(format!("cd {directory}"));
    let pod = Container::spec()
        .bind("/", "/node", Propagation::Slave)
        .bind("/run/busymount", "/run/busymount", Propagation::Slave)
        .bind("/usr", "/usr", Propagation::Slave)
        .bind("/usr/lib", "/lib", Propagation::Slave)
        .bind("/usr/lib64", "/lib64", Propagation::Slave)
        .start();

    for prefix in ["", "/node"] {
        let outcome = pod.try_sh(format!(
            "/usr/local/bin/busymount why --json {prefix}{directory}"
        ));
        let report = Report::from_json(json(&outcome.expect_code(1).stdout));
        assert_eq!(report.json["subject"]["path"], directory.path());
        assert_eq!(report.pids(), [holder.pid()]);
    }
    drop(holder);
    sh(format!("umount {directory}"));
}

#[test]
fn a_leak_is_found_by_each_path_that_a_report_prints() {
    let (agent, volume) = (Agent::start(), Volume::staged());
    let pod = Container::spec()
        .bind("/", "/node", Propagation::Private)
        .start();
    let path = volume.mount_point();
    volume.unmount();
    volume.flush().expect_busy();
    agent.event("stuck");
    let unique = format!("kubernetes.io/csi/{}^{}", Volume::DRIVER, volume.handle());
    let directory = path.trim_end_matches("/globalmount");
    let whole_node = Snapshot::take("");

    for target in [
        path,
        &format!("/node{path}"),
        directory,
        &unique,
        &volume.handle()[..12],
    ] {
        let report = why(target);
        assert_eq!(
            (report.causes(), report.pids()),
            (vec![Cause::PrivateCopy], vec![pod.pid()])
        );
        assert_eq!(episodes(&[target]).len(), 1, "for {target}");
        let plan = json(
            &busymount(&["release", "--json", target])
                .expect_success()
                .stdout,
        );
        assert_eq!(
            (&plan["outcome"], &plan["device"]["name"]),
            (&"planned".into(), &volume.name().into())
        );
    }
    whole_node
        .ask(&format!("why {path}"))
        .expect_code(1)
        .expect_text("private copy");
    Snapshot::take(directory)
        .ask(&format!("release {directory}/"))
        .expect_success()
        .expect_text("1 copy");
    busymount(&["check-disk", path]).expect_text(volume.name());
    busymount(&["release", "--apply", path]).expect_success();
    volume.flush().expect_success();
    assert_eq!(why(path).state, State::Free);
    eventually("the episode to end", || {
        episodes(&[path])[0]["outcome"].is_string()
    });
}

#[test]
fn only_history_knows_where_a_lazily_unmounted_volume_was() {
    let (agent, volume) = (Agent::start(), Volume::staged());
    let holder = Process::holding(format!("cd {}", volume.mount_point()));
    sh(format!("umount --lazy {}", volume.mount_point()));

    let report = agent.why(volume.mount_point());
    assert_eq!(
        (report.causes(), report.pids()),
        (vec![Cause::LazyUnmount], vec![holder.pid()])
    );
}

#[test]
fn a_mount_in_the_askers_own_namespace_is_explained_there() {
    let directory = Scratch::new();
    let job = Namespace::copy_and(
        Propagation::Private,
        format!("mount -t tmpfs own {directory}; cd {directory}"),
    );

    for on_node in ["true", "mount -t tmpfs nodes"] {
        sh(format!("{on_node} {directory}"));
        let outcome = job
            .try_sh(format!("busymount why --json {directory}"))
            .expect_code(1);
        let report = Report::from_json(json(&outcome.stdout));
        assert_eq!(
            (report.subject(), report.pids()),
            ("mount", vec![job.pid()])
        );
    }
    sh(format!("umount {directory}"));
}

#[test]
fn asking_never_makes_an_unmount_fail() {
    let (directory, _agent) = (Scratch::new(), Agent::start());
    let mut asker = Process::spawn(format!(
        "for _ in $(seq 15); do for path in '' /file /nosuch; do busymount why {directory}$path >/dev/null 2>&1 || true; done; done"
    ));
    let mut rounds = 0;
    while asker.status().is_none() {
        let flags = rustix::mount::MountFlags::empty();
        rustix::mount::mount("tmpfs", directory.path(), "tmpfs", flags, None).unwrap();
        fs::write(format!("{directory}/file"), "").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(rounds % 40));
        rustix::mount::unmount(directory.path(), rustix::mount::UnmountFlags::empty()).unwrap();
        rounds += 1;
    }
    assert!(rounds > 50 && !is_mounted(&directory), "{rounds} rounds");
}

#[test]
fn trace_follows_a_directory_or_a_filesystem_on_no_device() {
    let (directory, files) = (Scratch::new(), Scratch::new());
    sh(format!(
        "cd {directory}; mkdir a b; mount -t tmpfs tank/traced a"
    ));
    let traces = [directory.path(), "tank/traced"].map(|target| {
        let output = format!("{files}/{}", target.len());
        let process = Process::spawn(format!(
            "exec busymount trace --json {target} >{output} 2>{output}.log"
        ));
        eventually("it to be ready", || {
            fs::read_to_string(format!("{output}.log")).is_ok_and(|it| it.contains("ready"))
        });
        (process, output)
    });

    sh(format!(
        "mount -t tmpfs other {files}; umount {files}; mount -t tmpfs b {directory}/b; umount {directory}/b
         (cd {directory}/a; ! umount {directory}/a); umount {directory}/a"
    ));

    let on = |name| format!("{directory}/{name}");
    let ends = [("unmount", on("a"), "busy"), ("unmount", on("a"), "ok")];
    let of_directory = [
        [("mount", on("b"), "ok"), ("unmount", on("b"), "ok")],
        ends.clone(),
    ]
    .concat();
    for ((_, output), expected) in traces.iter().zip([of_directory, ends.into()]) {
        let seen = || {
            let text = fs::read_to_string(output).unwrap();
            let lines = text
                .lines()
                .map(json)
                .filter(|line| line["path"].is_string());
            let words = |line: serde_json::Value| {
                ["event", "path", "result"].map(|it| line[it].as_str().unwrap().to_owned())
            };
            lines.map(words).collect::<Vec<_>>()
        };
        eventually("the events", || seen().len() >= expected.len());
        let expected: Vec<_> = expected
            .into_iter()
            .map(|(a, b, c)| [a.to_owned(), b, c.to_owned()])
            .collect();
        assert_eq!(seen(), expected);
    }
}
