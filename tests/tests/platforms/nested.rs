//! A node that is a container, as under kind and k3d. `hostPID` gives its pid namespace.

use std::fs;

use scenarios::{
    Agent, Cause, Metrics, Outcome, Pid, Process, Report, Scratch, State, Volume, eventually,
    http_get, quote, release::json, try_sh, wait_for,
};

const STAGING: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pvc-kind/globalmount";

struct NestedNode {
    _container: Process,
    init: String,
}

impl NestedNode {
    fn start() -> Self {
        let kubelet = Scratch::new().write("kubelet", "#!/bin/sh\nsleep infinity\ntrue\n");
        let init = format!("mount --make-rshared /; {kubelet} & wait");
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
        eventually("its kubelet", || try_sh("pgrep -x kubelet").code == 0);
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
    drop(outsider);

    node.try_sh(&format!("busymount release {volume} --apply"))
        .expect_success();
    volume.flush().expect_success();
}
