//! What a question or an event may cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tracer_model::{DeviceNumber, Others, State, text};

use super::running::{GRACE, MOMENT, Running, why};
use crate::agent::answers::answer;
use crate::agent::protocol::{Answer, Request};
use crate::collect::Extent;
use crate::collect::census::fake::{FakeNode, NUMBER};
use crate::kernel::Address;
use crate::kernel::event::EventKind;

fn check(with_holders: bool) -> Request {
    Request::Check(Extent {
        at_risk: false,
        others: Others::Counted,
        with_holders,
    })
}

fn stuck() -> (FakeNode, Running) {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);
    agent.run_for(GRACE * 2);
    (node, agent)
}

#[test]
fn a_flush_that_fails_during_a_check_is_counted_before_that_ends() {
    let (_node, mut agent) = stuck();
    let (_, rest) = answer(&mut agent.agent, check(true)).rest.unwrap();

    agent.host().fail_flush(500);
    agent.run_for(MOMENT);
    assert_eq!(agent.failures(), 1);

    let step = rest(&mut agent.agent);
    let Answer::Check(check) = agent.finish(step) else {
        panic!("expected a check")
    };
    let found: Vec<_> = check
        .reports()
        .map(|it| (it.state, it.holders.len()))
        .collect();
    assert_eq!(found, [(State::Blocked, 1)]);
}

#[test]
fn a_question_about_a_suspended_map_waits_outside_the_agents_thread() {
    let (node, mut agent) = stuck();
    let flag = node.in_sysfs().join("dm/suspended");
    std::fs::write(&flag, "1\n").unwrap();

    let step = answer(&mut agent.agent, why());
    assert!(step.says.is_none() && step.rest.as_ref().is_some_and(|it| !it.0.is_zero()));

    std::fs::write(&flag, "0\n").unwrap();
    assert!(matches!(agent.finish(step), Answer::Report(it) if it.faults.is_empty()));
}

#[test]
fn a_summary_needs_no_trees_of_holders() {
    let (_node, mut agent) = stuck();
    let [brief, whole] = [false, true].map(|it| match agent.ask(check(it)) {
        Answer::Check(check) => check,
        other => panic!("{other:?}"),
    });
    assert!(brief.reports().all(|it| it.holders.is_empty()));
    assert!(text::check(&brief, "").contains("holder (pid 70)"));
    assert_eq!(text::check(&brief, ""), text::check(&whole, ""));
}

#[test]
fn no_event_buys_a_census_outside_the_pacing() {
    let other = DeviceNumber { major: 8, minor: 0 };
    let released = EventKind::Released {
        filesystem: Address(8),
        device: other,
    };
    for event in [
        released,
        EventKind::DeviceGone(other),
        EventKind::NamespaceEnded,
    ] {
        let (node, mut agent) = stuck();
        let passes = Arc::new(AtomicUsize::new(0));
        let counter = passes.clone();
        node.pages().on_pass = Some(Box::new(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
        }));
        agent.host().cost = Duration::from_secs(1);
        for _ in 0..600 {
            agent.host().send(71, "umount", event.clone());
            agent.run_for(Duration::from_millis(100));
        }
        let passes = passes.load(Ordering::Relaxed);
        assert!(passes < 100, "{passes} passes for {event:?}");
    }
}

#[test]
fn a_device_that_is_freed_does_not_wait_for_the_pacing() {
    let (node, mut agent) = stuck();
    agent.host().cost = Duration::from_secs(1);
    for _ in 0..10 {
        agent.host().send(71, "runc", EventKind::NamespaceEnded);
        agent.run_for(Duration::from_secs(1));
    }

    node.end_filesystem();
    let (filesystem, device) = (node.filesystem, NUMBER);
    agent
        .host()
        .send(70, "holder", EventKind::Released { filesystem, device });
    agent.run_for(Duration::from_millis(200));

    assert_eq!(agent.state(), State::Free);
}
