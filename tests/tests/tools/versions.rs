//! Three generations of multipath-tools, which differ in who removes the map and in what they say.

use scenarios::{Agent, Multipathd, Namespace, Propagation, State, Volume, sh, try_sh};

/// One version's programs. Those that the node lacks run in a chroot, as a CSI driver's do.
struct Tools {
    launcher: String,
    _chroot: Option<Namespace>,
}

impl Tools {
    fn of_the_node(version: &str) -> Self {
        Self::checked(version, String::new(), None)
    }

    fn in_a_chroot(version: &str) -> Self {
        let root = format!("/opt/multipath-tools/{version}");
        let namespace = Namespace::copy_and(
            Propagation::Slave,
            format!(
                "cp /etc/multipath.conf {root}/etc
                 for tree in dev proc run sys; do mount --rbind /$tree {root}/$tree; done"
            ),
        );
        let launcher = format!("nsenter --mount --target {} chroot {root}", namespace.pid());
        Self::checked(version, launcher, Some(namespace))
    }

    fn checked(version: &str, launcher: String, chroot: Option<Namespace>) -> Self {
        try_sh(format!("{launcher} multipath -h")).expect_text(&format!("v{version} "));
        Self {
            launcher,
            _chroot: chroot,
        }
    }

    fn command(&self, line: &str) -> String {
        format!("{} {line}", self.launcher)
    }
}

fn each_failure_counts_once_with_and_without_the_daemon(tools: &Tools) {
    let agent = Agent::start();
    let volume = Volume::spec().two_paths().staged();
    let holder = volume.leak();
    let fails = |tool, line: &str| {
        // The exit code proves nothing: given a WWID, 0.8.5 does nothing and reports success.
        agent.expect_new_failures(tool, 1, || try_sh(tools.command(line)));
        assert!(volume.exists());
    };
    let every_flush_fails = || {
        for map in [volume.name(), &volume.path(), volume.wwid()] {
            fails("multipath", &format!("multipath -f {map}"));
        }
        fails("multipath", "multipath -F");
    };

    every_flush_fails();
    let _daemon = Multipathd::start_with(&tools.command("multipathd"));
    every_flush_fails();
    fails("multipathd", &format!("multipathd del map {volume}"));
    fails(
        "multipathd",
        &format!("multipathd remove multipath {volume}"),
    );
    fails("multipathd", "multipathd del maps");

    let report = agent.why(&volume);
    assert_eq!(
        (report.state, report.pids()),
        (State::Blocked, vec![holder.pid()])
    );
    drop(holder);
    agent.expect_new_failures("multipath", 0, || {
        sh(tools.command(&format!("multipath -f {volume}")))
    });
    assert!(!volume.exists());
}

#[test]
fn multipath_tools_0_8_5() {
    each_failure_counts_once_with_and_without_the_daemon(&Tools::in_a_chroot("0.8.5"));
}

#[test]
fn multipath_tools_0_9_4() {
    each_failure_counts_once_with_and_without_the_daemon(&Tools::of_the_node("0.9.4"));
}

#[test]
fn multipath_tools_0_11_1() {
    each_failure_counts_once_with_and_without_the_daemon(&Tools::in_a_chroot("0.11.1"));
}

#[test]
fn other_versions_ask_the_nodes_daemon_and_a_hung_daemon_hides_nothing() {
    let clients = ["0.8.5", "0.11.1"].map(Tools::in_a_chroot);
    let agent = Agent::start();
    let volume = Volume::spec().two_paths().staged();
    let _holder = volume.leak();
    let daemon = Multipathd::start();
    let flush = format!("multipath -f {volume}");

    for client in &clients {
        agent.expect_new_failures("multipath", 1, || {
            try_sh(client.command(&flush)).expect_failure()
        });
    }

    daemon.hang();
    agent.expect_new_failures("multipath", 1, || {
        try_sh(format!("timeout 3 {flush}")).expect_code(124)
    });
}
