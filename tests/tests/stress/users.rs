//! What a user with no privileges can do to the agent.

use scenarios::{Agent, Fleet, Scratch, eventually, sh, try_sh};

const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[test]
fn a_user_cannot_forge_a_failure_flood_the_log_or_grow_the_memory() {
    let fleet = Fleet::new(1);
    let name = &fleet.names[0];
    Fleet::mount(name);
    let (agent, files) = (Agent::start(), Scratch::new());
    sh(format!(
        "cp /bin/false {files}/multipath; ln {files}/multipath {files}/dmsetup"
    ));
    let churn = || {
        sh(format!("{NOBODY} hold churn {}", Fleet::mount_point(name)));
        agent.catch_up();
        agent.pid().kib("RssAnon")
    };
    let (memory, lines) = (churn(), agent.records().len());

    for command in [
        format!("{files}/multipath -f {name}"),
        format!("{files}/dmsetup remove {name}"),
        format!("multipath -f {name}"),
    ] {
        try_sh(format!("{NOBODY} {command}")).expect_failure();
        try_sh(format!(
            "{NOBODY} unshare --map-root-user --mount {command}"
        ))
        .expect_failure();
    }
    churn();
    churn();

    agent.expect_quiet();
    let metrics = agent.metrics();
    assert_eq!(metrics.count("busymount_flushes_total", &[]), 0);
    assert!(metrics.count("busymount_unmount_failures_total", &[]) >= 1500);
    assert_eq!(agent.records().len(), lines);
    eventually("the memory to be where it was", || {
        agent.pid().kib("RssAnon") < memory + 512
    });
}
