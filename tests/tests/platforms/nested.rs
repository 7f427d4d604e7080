//! A node that is a container, as under kind and k3d. `hostPID` gives its pid namespace.

use std::fs;

use scenarios::{
    Agent, Cause, Metrics, Namespace, Outcome, Pid, Process, Propagation, Report, Scratch, State,
    Volume, eventually, http_get, quote,
    release::{each, json},
    try_sh, wait_for,
};

const STAGING: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pvc-kind/globalmount";

struct NestedNode {
    _container: Process,
    init: String,
}

impl NestedNode {
    fn start() -> Self {
        let kubelet = Scratch::new().write("kubelet", "#!/bin/sh\nsleep infinity\ntrue\n");
        let node = Self::with(&format!("{kubelet} & wait"));
        eventually("its kubelet", || try_sh("pgrep -x kubelet").code == 0);
        node
    }

    /// As kind's is while its kubelet restarts.
    fn with_only_systemd() -> Self {
        let systemd = Scratch::new().write("systemd", "#!/bin/sh\nsleep infinity\ntrue\n");
        let node = Self::with(&format!("exec {systemd}"));
        let init = Pid(node.init.parse().unwrap());
        eventually("its systemd", || {
            init.command().is_some_and(|it| it == "systemd")
        });
        node
    }

    fn with(init: &str) -> Self {
        let init = format!("mount --make-rshared /; {init}");
        let container = Process::spawn(format!(
            "exec unshare --pid --fork --mount-proc --propagation private sh -ec {}",
            quote(&init)
        ));
        let children = format!("/proc/{0}/task/{0}/children", container.pid());
        let init = wait_for("its init", || {
            Some(
                fs::read_to_string(&children)
                    .ok()?
                    .split_whitespace()
                    .next()?
                    .to_owned(),
            )
        });
        Self {
            _container: container,
            init,
        }
    }

    fn enter(&self, script: &str) -> String {
        format!(
            "exec nsenter --pid --mount --target {} sh -ec {}",
            self.init,
            quote(script)
        )
    }

    fn try_sh(&self, script: &str) -> Outcome {
        try_sh(self.enter(script))
    }

    fn why(&self, volume: &Volume) -> Report {
        Report::from_json(json(
            &self
                .try_sh(&format!("busymount why {volume} --json"))
                .stdout,
        ))
    }
}

#[test]
fn its_leak_is_found_and_released_by_the_pids_that_it_has() {
    let volume = Volume::unmounted();
    let node = NestedNode::start();
    // The host's own volume, which the node does not have.
    let hosts = Volume::mounted();
    let files = Scratch::new();
    // As a pod's, its mount namespace is not the node's.
    let _agent = Process::spawn(node.enter(&format!(
        "exec unshare --mount --propagation slave busymount run --leak.grace 0s \
         --state.directory {files}/state --web.listen-address {}",
        Agent::ADDRESS
    )));
    eventually("the agent", || {
        matches!(http_get(Agent::ADDRESS, "/readyz"), Some((200, _)))
    });
    let metrics = || Metrics::parse(http_get(Agent::ADDRESS, "/metrics").unwrap().1);
    node.try_sh("busymount doctor")
        .expect_success()
        .expect_text("the node is a container");
    node.try_sh(&format!(
        "mkdir -p {STAGING}; mount {} {STAGING}",
        volume.path()
    ))
    .expect_success();
    let _pod = Process::spawn(node.enter(&format!(
        "exec unshare --mount --propagation private sh -c 'echo $$ >{files}/pid; exec sleep inf'"
    )));
    let pod = wait_for("the pod", || {
        fs::read_to_string(format!("{files}/pid"))
            .ok()?
            .trim()
            .parse()
            .ok()
    });
    assert_eq!(node.why(&hosts).state, State::InUse);
    node.try_sh("busymount check").expect_success();

    node.try_sh(&format!("umount {STAGING}")).expect_success();
    let flush = node
        .try_sh(&format!("echo $$; exec multipath -f {volume}"))
        .expect_busy();

    eventually("the block", || {
        metrics().has("busymount_device_blocked", &[("device", volume.name())])
    });
    let report = node.why(&volume);
    assert_eq!(
        (report.causes(), report.pids()),
        (vec![Cause::PrivateCopy], vec![Pid(pod)])
    );
    assert!(report.complete, "{report}");
    let remover = report.json["attempts"][0]["pid"].to_string();
    assert_eq!(flush.stdout.lines().next(), Some(remover.as_str()));

    // No pid inside the node stands for a process outside it.
    let outsider = Process::holding(format!("exec 3<{}", volume.path()));
    let pids = node.why(&volume).pids();
    assert!(
        pids.contains(&Pid(1_000_000_000 + outsider.pid().0)),
        "{pids:?}"
    );
    let advice = node.why(&volume).advice();
    assert!(advice.contains("outside this node"), "{advice}");
    assert!(!advice.contains("kill 1000"), "{advice}");
    drop(outsider);

    node.try_sh(&format!("busymount release {volume} --apply"))
        .expect_success();
    volume.flush().expect_success();
}

#[test]
fn it_stays_a_node_while_its_kubelet_is_down_also_to_its_neighbour() {
    let volume = Volume::unmounted();
    let nodes = [(); 2].map(|()| NestedNode::with_only_systemd());

    nodes[0]
        .try_sh(&format!(
            "mkdir -p {STAGING}; mount {} {STAGING}",
            volume.path()
        ))
        .expect_success();

    for node in &nodes {
        assert_eq!(node.why(&volume).state, State::InUse);
        node.try_sh("busymount check").expect_success();
    }
    nodes[0]
        .try_sh(&format!("umount {STAGING}; busymount doctor"))
        .expect_success()
        .expect_text("the node is a container");
}

#[test]
fn a_copy_outside_it_is_left_to_the_machine() {
    let (node, volume) = (NestedNode::start(), Volume::staged());
    let holder = Namespace::copy(Propagation::Private);
    volume.unmount();

    let report = node.why(&volume);

    assert_eq!(report.state, State::Leaked);
    let whereabouts = format!("as pid {} of the machine", holder.pid());
    assert!(report.advice().contains(&whereabouts), "{report}");
    let is_a_cure = |it: &&str| it.contains("kill") || it.contains("release");
    assert_eq!(
        report.commands().iter().map(AsRef::as_ref).find(is_a_cure),
        None
    );
    let plan = node.try_sh(&format!("busymount release {volume} --json"));
    let plan = json(&plan.expect_code(1).stdout);
    assert_eq!(each(&plan, "refusals", "reason"), ["unreachable"]);
}
