//! CSI drivers reach the node's `multipath` through a program of their own with the same name.
//! However many processes that takes, it is one flush.

use scenarios::{Agent, Container, Propagation, Scratch, Volume, sh, try_sh};

const FLUSHES: &str = "busymount_flushes_total";

#[test]
fn a_wrapper_and_what_it_runs_count_once() {
    let agent = Agent::start();
    let volume = Volume::mounted();
    let _holder = volume.leak();
    let scripts = Scratch::new();
    let script =
        |name, body| scripts.write(&format!("{name}/multipath"), format!("#!/bin/sh\n{body}\n"));
    let executes = script("executes", r#"exec env -i /sbin/multipath "$@""#.to_owned());
    let forks = script("forks", r#"/sbin/multipath "$@"; exit $?"#.to_owned());
    let hides_failure = script("hides", r#"/sbin/multipath "$@"; exit 0"#.to_owned());
    let binary = format!("{scripts}/multipath");
    sh(format!("ln /usr/local/bin/forking-wrapper {binary}"));
    let nested = script("nested", format!(r#"timeout 60 {binary} "$@"; exit $?"#));

    let wrappers = [executes, forks, hides_failure, binary, nested];
    for wrapper in &wrappers {
        agent.expect_new_failures("multipath", 1, || {
            try_sh(format!("{wrapper} -f {}", volume.path())).expect_text("in use")
        });
    }

    assert_eq!(agent.why(&volume).attempts().len(), wrappers.len());
    assert_eq!(agent.metrics().count(FLUSHES, &[]), wrappers.len() as u64);
}

#[test]
fn a_flush_from_a_container_through_a_chroot_counts() {
    let agent = Agent::start();
    let tools = Scratch::new();
    tools.write(
        "multipath",
        "#!/bin/sh\nexec chroot /host /usr/bin/env -i PATH=/usr/sbin multipath \"$@\"\n",
    );
    let plugin = Container::spec()
        .bind("/", "/host", Propagation::Slave)
        .bind(tools.path(), "/tools", Propagation::Private)
        .privileged()
        .start();
    let volume = Volume::staged();
    let holder = volume.leak();

    agent.expect_new_failures("multipath", 1, || {
        let flush = format!("/tools/multipath -f /dev/{}", volume.sysfs_name());
        plugin.try_sh(flush).expect_busy()
    });

    assert_eq!(agent.why(&volume).pids(), [holder.pid()]);
}
