//! Two agents at once: one that is dying, or one too many.

use scenarios::{Agent, Signal, Volume, busymount, episodes, eventually, http_get, sh};

use crate::have_an_episode;

fn expect_the_socket_to_answer() {
    eventually("the socket to answer", || {
        !busymount(&["why", "vda"])
            .text()
            .contains("No agent answered")
    });
}

#[test]
fn a_new_agent_waits_for_the_port_and_socket_and_makes_a_deleted_socket_again() {
    let mut old = Agent::start();
    // It keeps both, and answers on neither, as one does whose probes are being detached.
    old.signal(Signal::STOP);
    let new = Agent::spawn("", &[]);
    scenarios::throughout(
        std::time::Duration::from_secs(1),
        "the new one to wait",
        || new.log().is_empty(),
    );
    old.stop(Signal::KILL);
    let _new = new.once_ready();
    expect_the_socket_to_answer();

    sh("rm -r /run/busymount");
    expect_the_socket_to_answer();
}

#[test]
fn a_second_agent_warns_and_takes_the_directory_and_socket_once_the_first_has_gone() {
    const ADDRESS: &str = "127.0.0.1:10117";
    let volume = Volume::staged();
    let mut first = Agent::start();
    have_an_episode(&first, &volume);
    first.wait_until_saved(r#""outcome":"freed""#);

    let flags = [
        "--web.listen-address",
        ADDRESS,
        "--state.directory",
        first.state_directory(),
    ];
    let second = Agent::spawn("", &flags);
    assert!(
        second
            .event("state_failed")
            .to_string()
            .contains("another agent")
    );
    assert_eq!(http_get(ADDRESS, "/healthz").unwrap().0, 200);

    first.stop(Signal::TERM);
    second.event("state_saved");
    expect_the_socket_to_answer();
    assert_eq!(episodes(&[]).len(), 1);
}
