//! Censuses that cannot see everything: they end no alarm, and give no all-clear.

use std::time::Duration;

use tracer_model::{Gap, State};

use super::running::{GRACE, MOMENT, Running};
use crate::agent::record::Record;
use crate::collect::census::fake::{FakeNode, Propagation};
use crate::kernel::{Address, Pointer};

/// Makes every census fail, until the returned task is put back.
fn blind(node: &FakeNode) -> Address {
    std::mem::take(&mut node.pages().current_task)
}

#[test]
fn a_blind_agent_ends_no_episode_and_gives_no_all_clear() {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);
    agent.host().fail_flush(500);
    agent.run_for(MOMENT);
    agent.events();

    blind(&node);
    agent.run_for(Duration::from_mins(2));

    assert_eq!((agent.state(), agent.events()), (State::Blocked, vec![]));
    assert!(!agent.status.census.unwrap().complete);
    assert!(agent.check(false).found_trouble().is_err());
}

#[test]
fn a_lasting_gap_keeps_no_alarm_for_a_device_that_is_free_or_gone() {
    for is_removed in [false, true] {
        let mut node = FakeNode::leaked();
        let mut agent = Running::on(&node);
        agent.host().fail_flush(500);
        agent.run_for(MOMENT);
        node.mount_circle();

        node.end_filesystem();
        if is_removed {
            std::fs::remove_dir_all(node.in_sysfs()).unwrap();
        }
        agent.run_for(Duration::from_secs(90));

        assert!(!agent.status.census.unwrap().complete);
        assert_eq!(agent.events(), ["stuck", "flush_failed", "resolved"]);
    }
}

#[test]
fn a_device_that_sysfs_hides_is_not_taken_for_removed() {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);
    agent.host().fail_flush(500);
    agent.run_for(MOMENT);

    std::fs::remove_dir_all(node.in_sysfs()).unwrap();
    agent.run_for(Duration::from_secs(90));

    assert_eq!(
        (agent.state(), agent.events()),
        (State::Blocked, vec!["stuck", "flush_failed"])
    );
}

#[test]
fn a_grace_that_a_gap_leaves_undecided_is_paced() {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);
    blind(&node);
    agent.host().cost = Duration::from_millis(100);
    agent.run_for(GRACE * 4);

    let before = agent.host().effort.get();
    agent.run_for(Duration::from_secs(100));

    let spent = agent.host().effort.get().saturating_sub(before);
    assert!(spent < Duration::from_secs(30), "{spent:?}");
}

#[test]
fn a_gap_does_not_restart_the_grace_of_a_risk() {
    let mut node = FakeNode::new();
    let link = node
        .copy(70, Propagation::Private)
        .volume
        .member(node.layout.mount_superblock_link);
    let mut agent = Running::on(&node);
    agent.run_for(Duration::from_secs(89));
    assert_eq!(agent.state(), State::AtRisk);

    node.pages().set(link, &[(0, link.0)]);
    agent.run_for(Duration::from_secs(3));

    assert!(!agent.status.census.unwrap().complete);
    assert_eq!(agent.state(), State::AtRisk);
}

#[test]
fn a_flush_that_a_blind_census_missed_is_judged_again() {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);
    let task = blind(&node);
    agent.host().fail_flush(500);
    agent.run_for(Duration::from_secs(1));
    assert!(agent.status.counts.flushes.is_empty());

    node.pages().current_task = task;
    agent.run_for(Duration::from_secs(2));

    assert_eq!((agent.state(), agent.failures()), (State::Blocked, 1));
}

#[test]
fn a_flush_that_no_census_can_judge_is_logged_as_that() {
    let node = FakeNode::new();
    let mut agent = Running::on(&node);
    blind(&node);
    agent.host().fail_flush(500);

    agent.run_for(Duration::from_secs(40));

    assert!(
        matches!(
            agent.records[..],
            [Record::FlushUnjudged {
                gap: Gap::Processes,
                ..
            }]
        ),
        "{:?}",
        agent.records
    );
}
