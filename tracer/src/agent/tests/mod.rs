//! The state machine, on fake kernel memory and a clock that the test moves.

mod automatic;
mod gaps;
mod load;
mod names;
mod races;
mod restarts;
mod running;
mod unmounts;
mod world;

use std::time::Duration;

use tracer_model::episode::Ending;
use tracer_model::history::Tool;
use tracer_model::{State, text};

use self::running::{GRACE, MOMENT, Running, why};
use super::answers::is_ready;
use super::protocol::{Answer, Request};
use super::record::Record;
use crate::collect::census::fake::{FakeNode, NUMBER, Propagation};
use crate::events::EventReader;
use crate::events::fake::FakeHost;
use crate::kernel::event::EventKind;

#[test]
fn a_leak_is_exported_after_the_grace_and_no_sooner() {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);

    agent.run_for(Duration::from_secs(29));
    assert_eq!((agent.state(), agent.events()), (State::InUse, vec![]));

    agent.run_for(Duration::from_secs(2));
    assert_eq!(
        (agent.state(), agent.events()),
        (State::Leaked, vec!["stuck"])
    );
}

#[test]
fn a_leak_that_ends_within_the_grace_leaves_no_trace() {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);
    agent.run_for(GRACE / 2);

    node.end_filesystem();
    agent.run_for(GRACE * 2);

    assert_eq!((agent.state(), agent.events()), (State::Free, vec![]));
}

#[test]
fn failed_flushes_are_one_episode_that_ends_with_the_filesystem() {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);

    agent.host().fail_flush(500);
    agent.run_for(Duration::from_mins(1));
    agent.host().fail_flush(501);
    agent.run_for(Duration::from_mins(20));
    assert_eq!((agent.state(), agent.failures()), (State::Blocked, 2));
    assert!(matches!(
        agent.records[2],
        Record::FlushFailed { is_retry: true, .. }
    ));
    assert_eq!(agent.events(), ["stuck", "flush_failed", "flush_failed"]);

    node.end_filesystem();
    agent.host().send(
        70,
        "holder",
        EventKind::Released {
            filesystem: node.filesystem,
            device: NUMBER,
        },
    );
    agent.run_for(Duration::from_secs(1));

    let [Record::Resolved(episode)] = &agent.records[..] else {
        panic!("{:?}", agent.records)
    };
    assert_eq!(
        (
            episode.outcome,
            episode.attempts,
            episode.duration().as_secs()
        ),
        (Some(Ending::Freed), 2, 1260)
    );
}

#[test]
fn a_mounted_device_is_blocked_by_two_failures_for_a_quarter_of_an_hour() {
    let node = FakeNode::new();
    let mut agent = Running::on(&node);
    for (pid, state) in [(500, State::InUse), (501, State::Blocked)] {
        agent.host().fail_flush(pid);
        agent.run_for(Duration::from_mins(14));
        assert_eq!(agent.state(), state);
    }
    agent.run_for(Duration::from_secs(61));
    assert_eq!(agent.state(), State::InUse);
}

#[test]
fn an_agent_with_no_state_finds_the_leak_again_and_waits_a_new_grace() {
    let node = FakeNode::leaked();
    let mut before = Running::on(&node);
    before.host().fail_flush(500);
    before.run_for(GRACE * 2);

    let mut after = Running::on(&node);
    assert_eq!(after.state(), State::InUse);
    after.run_for(GRACE * 2);

    assert_eq!(
        (before.state(), after.state(), after.failures()),
        (State::Blocked, State::Leaked, 0)
    );
    assert_eq!(
        after.status.devices.stuck[0].holders,
        before.status.devices.stuck[0].holders
    );
}

#[test]
fn constant_activity_buys_one_scan_a_second() {
    let node = FakeNode::new();
    let mut agent = Running::on(&node);
    let mut scans = Vec::new();
    for _ in 0..1000 {
        agent.host().send(70, "runc", EventKind::NamespaceEnded);
        agent.run_for(MOMENT);
        scans.push(agent.status.census.unwrap().time);
    }
    scans.dedup();
    assert_eq!(scans.len(), 11);
}

#[test]
fn questions_change_nothing_that_is_exported() {
    let life = |questions: bool| {
        let mut node = FakeNode::new();
        let mut agent = Running::on(&node);
        node.copy(70, Propagation::Private);
        let mut exported = Vec::new();
        for second in 0..200 {
            if second == 100 {
                node.unmount(node.own.volume, false);
            }
            let requests = [
                why(),
                Request::Check(crate::collect::Extent::OF_LIST),
                Request::List,
                Request::Snapshot {
                    targets: Vec::new(),
                },
                Request::History { target: None },
            ];
            for request in requests
                .into_iter()
                .filter(|_| questions && second % 10 == 5)
            {
                agent.ask(request);
            }
            agent.run_for(Duration::from_secs(1));
            let status = &agent.status;
            exported.push((
                agent.state(),
                status.devices.at_risk.clone(),
                status.census,
                agent.events(),
            ));
        }
        exported
    };

    let unasked = life(false);

    assert_eq!(
        [unasked[95].0, unasked[199].0],
        [State::AtRisk, State::Leaked]
    );
    assert_eq!(life(true), unasked);
}

#[test]
fn a_question_waits_for_a_verdict_and_does_not_hurry_it() {
    let node = FakeNode::new();
    node.unmount(node.own.volume, false);
    node.end_filesystem();
    let mut agent = Running::on(&node);
    let slot = node.open(node.task(70, "blkid", node.own.address), None);
    node.set_open_count(1);
    let file = node.pages().get(slot).unwrap();
    agent.host().send(
        70,
        "blkid",
        EventKind::Opened {
            device: NUMBER,
            file,
        },
    );
    agent.host().fail_flush(500);
    agent.run_for(MOMENT);

    let asked = agent.host().now;
    assert!(!is_ready(&agent.agent, &why(), asked) && agent.failures() == 0);
    agent.run_for(Duration::from_secs(1));
    assert!(is_ready(&agent.agent, &why(), asked) && agent.failures() == 1);
}

#[test]
fn a_check_for_a_drain_has_no_grace_and_a_plain_one_says_what_is_pending() {
    let mut node = FakeNode::new();
    node.copy(70, Propagation::Private);
    let mut agent = Running::on(&node);
    assert_eq!(agent.check(true).found_trouble(), Ok(true));

    node.unmount(node.own.volume, false);
    let plain = agent.check(false);
    assert_eq!(
        [plain.found_trouble(), agent.check(true).found_trouble()],
        [Ok(false), Ok(true)]
    );
    assert!(text::check(&plain, "").contains("Pending, as too new to count: data (leaked)"));

    agent.run_for(GRACE * 4);
    assert_eq!(agent.check(false).found_trouble(), Ok(true));
}

#[test]
fn a_flush_whose_end_was_never_reported_is_judged_once_its_process_has_gone() {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);
    let command = node.task(500, "dmsetup", node.own.address);
    agent.host().start_flush(500);
    agent.run_for(Duration::from_secs(5));
    assert!(agent.status.counts.flushes.is_empty());

    node.end_task(command);
    agent.run_for(Duration::from_secs(5));

    assert_eq!(
        (
            agent.status.counts.flushes[&Tool::Dmsetup],
            agent.failures()
        ),
        (1, 1)
    );
}

#[test]
fn a_skipped_mount_probe_ends_the_claim_to_have_seen_every_mount() {
    let node = FakeNode::leaked();
    let mut agent = Running::on(&node);
    let whole_since = |agent: &mut Running| match agent.ask(Request::Snapshot {
        targets: Vec::new(),
    }) {
        Answer::Snapshot { file } => {
            let history = tracer_model::snapshot_file::read(&file).unwrap().history;
            history
                .filesystems
                .values()
                .next()
                .unwrap()
                .whole_since
                .unwrap()
        }
        other => panic!("{other:?}"),
    };
    let skipped = agent.host().now;
    assert!(whole_since(&mut agent) < skipped);

    agent.host().skipped_mounts = 1;

    assert_eq!(whole_since(&mut agent), skipped);
    agent.run_for(Duration::from_mins(1));
    assert!((skipped..skipped + Duration::from_secs(5)).contains(&whole_since(&mut agent)));
}

#[test]
fn trace_shows_a_successful_flush_whose_end_was_never_reported() {
    let node = FakeNode::new();
    let mut trace =
        crate::trace::Trace::new(EventReader::new(FakeHost::new(), node.collector()), None);
    let host = &mut trace.reader.host;
    host.start_flush(500);
    host.send(500, "dmsetup", EventKind::DeviceGone(NUMBER));
    std::fs::remove_dir_all(node.in_sysfs()).unwrap();

    let mut lines = trace.lines();
    while let Some(due) = trace.reader.next_due() {
        trace.reader.host.now = due;
        lines.extend(trace.lines());
    }

    let lines: Vec<_> = lines
        .iter()
        .map(|line| (line.event, line.device.as_deref(), &*line.result))
        .collect();
    assert_eq!(
        lines,
        [("gone", Some("data"), "ok"), ("remove", Some("data"), "ok")]
    );
}
