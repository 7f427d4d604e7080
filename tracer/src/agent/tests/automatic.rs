//! When the automatic release acts.

use std::time::Duration;

use super::running::{GRACE, Running};
use crate::agent::automatic::{Automatic, Policy};
use crate::collect::census::fake::{FakeNode, Propagation};
use crate::kernel::event::EventKind;

const SECOND: Duration = Duration::from_secs(1);

fn automatic(node: &FakeNode, limit: usize) -> Running {
    let mut agent = Running::on(node);
    agent.agent.automatic = Some(Automatic::new(Policy::new(&[], limit).unwrap()));
    agent
}

/// How many unmounts it asks for in this time, if each job ends at once and removes nothing.
fn unmounts_in(agent: &mut Running, duration: Duration) -> usize {
    for _ in 0..duration.as_secs() {
        agent.run_for(SECOND);
        agent.agent.end_release();
    }
    agent.jobs.drain(..).flatten().count()
}

#[test]
fn each_namespace_has_its_own_grace() {
    let mut node = FakeNode::new();
    node.copy(70, Propagation::Private);
    node.copy(71, Propagation::Slave);
    let mut agent = automatic(&node, 1000);
    assert_eq!(unmounts_in(&mut agent, GRACE / 2), 0);
    node.copy(72, Propagation::Private);
    agent.host().send(72, "runc", EventKind::NamespaceEnded);

    assert_eq!(unmounts_in(&mut agent, Duration::from_secs(14)), 0);
    agent.run_for(SECOND * 3);

    let [job] = &agent.jobs[..] else {
        panic!("{:?}", agent.jobs)
    };
    let [(_, step)] = &job[..] else {
        panic!("{job:?}")
    };
    assert!(step.order.route.hops[0].0.starts_with(b"70/"));
    assert!(step.order.node_mount.is_some());
}

#[test]
fn no_plan_is_made_while_a_job_is_under_way() {
    let mut node = FakeNode::new();
    node.copy(70, Propagation::Private);
    let mut agent = automatic(&node, 1000);

    agent.run_for(Duration::from_hours(1));

    assert_eq!(agent.jobs.len(), 1);
}

#[test]
fn a_copy_that_will_not_go_is_tried_ever_less_often() {
    let mut node = FakeNode::new();
    node.copy(70, Propagation::Private);
    let mut agent = automatic(&node, 1000);

    assert_eq!(unmounts_in(&mut agent, GRACE + SECOND * 20), 5);
    unmounts_in(&mut agent, Duration::from_mins(2));
    assert_eq!(unmounts_in(&mut agent, Duration::from_mins(10)), 10);
}

#[test]
fn a_gap_that_passes_leaves_no_long_pause() {
    let mut node = FakeNode::new();
    node.copy(70, Propagation::Private);
    let mut agent = automatic(&node, 1000);
    assert_ne!(unmounts_in(&mut agent, GRACE + SECOND), 0);
    node.pages().refuses = true;
    assert_eq!(unmounts_in(&mut agent, SECOND * 17), 0);

    node.pages().refuses = false;

    assert_ne!(unmounts_in(&mut agent, SECOND * 2), 0);
}

#[test]
fn the_limit_starts_again_each_minute() {
    let mut node = FakeNode::new();
    for pid in 70..75 {
        node.copy(pid, Propagation::Private);
    }
    let mut agent = automatic(&node, 3);

    assert_eq!(unmounts_in(&mut agent, GRACE + SECOND * 50), 3);
    assert_eq!(unmounts_in(&mut agent, Duration::from_mins(1)), 3);
    assert_eq!(agent.events(), ["release_skipped"]);
}

#[test]
fn it_does_nothing_blind_or_once_the_node_has_unmounted() {
    let changes: [fn(&FakeNode); 2] = [
        |node| node.pages().refuses = true,
        |node| node.unmount(node.own.volume, false),
    ];
    for change in changes {
        let mut node = FakeNode::new();
        node.copy(70, Propagation::Private);
        let mut agent = automatic(&node, 1000);
        assert_ne!(unmounts_in(&mut agent, GRACE + SECOND), 0);

        change(&node);

        assert_eq!(unmounts_in(&mut agent, Duration::from_mins(5)), 0);
    }
}
