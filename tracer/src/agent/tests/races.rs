//! A census can see a change before the event that tells of it has been read. Neither may depend on
//! coming first.

use std::time::Duration;

use proptest::prelude::*;
use tracer_model::episode::{Ending, Episode, Happened, Moment};
use tracer_model::report::HistoryKind;
use tracer_model::{Basis, Cause, DeviceNumber, Pid, State};

use super::running::{BOOT, GRACE, Running, SETTLE, after, watch};
use super::world::Step::{self, Copy, End, FlushFails, JobMounts, Nest, NodeMounts, NodeUnmounts};
use super::world::{BLOCKED, World, steps};
use crate::collect::census::fake::Directory::{Plain, Staging};
use crate::collect::census::fake::NUMBER;
use crate::kernel::event::EventKind;

/// The process of the namespace that [`BLOCKED`] makes.
const HOLDER: Pid = Pid(102);

const PROMPTS_A_SCAN: EventKind = EventKind::DeviceAdded(DeviceNumber { major: 8, minor: 0 });
const PROMPTS_A_RECHECK_FIRST: EventKind = EventKind::NamespaceEnded;

/// Makes a census due, and does not take it.
fn prompt(agent: &mut Running, event: EventKind) {
    agent.host().send(70, "other", event);
    agent.agent.read_events();
    agent.host().now = agent.host().now + Duration::from_secs(1);
}

/// Takes the censuses that are due, as if all that waits to be read had come while they ran.
fn overtake(agent: &mut Running) {
    // A recheck, and each batch of a scan.
    for _ in 0..8 {
        agent.agent.do_what_is_due();
    }
}

/// Reads the first `count` events, and leaves the rest waiting.
fn read_only(agent: &mut Running, count: usize) {
    let events = &mut agent.host().events;
    let rest = events.split_off(count.min(events.len()));
    agent.agent.read_events();
    agent.host().events = rest;
}

#[track_caller]
fn expect_released_by_the_holder(agent: &mut Running, outcome: Ending) {
    let [episode] = &agent.episodes()[..] else {
        panic!("not one episode")
    };
    let last = episode.timeline.last().unwrap();
    assert_eq!(
        (episode.outcome, last.event, last.actor.pid),
        (
            Some(outcome),
            Happened::ToFilesystem(HistoryKind::Released),
            HOLDER
        )
    );
    assert_eq!(episode.released.as_ref(), Some(&last.actor));
}

#[test]
fn an_episode_that_ends_during_a_census_says_who_ended_it() {
    let (mut world, mut agent) = after(&BLOCKED);
    prompt(&mut agent, PROMPTS_A_RECHECK_FIRST);

    world.take(End(0), [agent.host()]);
    overtake(&mut agent);

    expect_released_by_the_holder(&mut agent, Ending::Freed);
}

#[test]
fn an_episode_whose_device_is_removed_at_once_says_who_ended_it() {
    for event in [None, Some(PROMPTS_A_SCAN), Some(PROMPTS_A_RECHECK_FIRST)] {
        let (mut world, mut agent) = after(&BLOCKED);
        if let Some(event) = event {
            prompt(&mut agent, event);
        }

        world.take(End(0), [agent.host()]);
        agent
            .host()
            .send(500, "dmsetup", EventKind::DeviceGone(NUMBER));
        std::fs::remove_dir_all(world.node.in_sysfs()).unwrap();
        overtake(&mut agent);
        agent.run_for(SETTLE);

        expect_released_by_the_holder(&mut agent, Ending::Removed);
    }
}

#[test]
fn a_device_that_goes_just_after_a_census_has_seen_it_free_is_removed() {
    let (mut world, mut agent) = after(&BLOCKED);
    prompt(&mut agent, PROMPTS_A_RECHECK_FIRST);

    world.take(End(0), [agent.host()]);
    agent
        .host()
        .send(500, "dmsetup", EventKind::DeviceGone(NUMBER));
    agent.agent.do_what_is_due();
    std::fs::remove_dir_all(world.node.in_sysfs()).unwrap();
    agent.run_for(SETTLE);

    expect_released_by_the_holder(&mut agent, Ending::Removed);
}

#[test]
fn an_episode_whose_agent_stops_at_once_says_who_ended_it() {
    let (mut world, mut agent) = after(&BLOCKED);
    world.take(End(0), [agent.host()]);
    agent.agent.read_events();
    agent.stop();
    std::fs::remove_dir_all(world.node.in_sysfs()).unwrap();

    let mut agent = agent.successor(&world.node, BOOT);

    expect_released_by_the_holder(&mut agent, Ending::Removed);
}

#[test]
fn a_filesystem_that_is_slow_to_end_is_a_holder_only_once_a_removal_fails_on_it() {
    let (mut world, mut agent) = after(&BLOCKED);
    let before = agent.episodes().remove(0);
    world.end_holder_slowly(agent.host());
    agent.run_for(SETTLE);
    let during = agent.episodes().remove(0);
    assert_eq!(during.holders, before.holders);
    assert_eq!(during.advice, before.advice);

    watch(&mut world, &mut agent, &[FlushFails]);

    let holders = agent.episodes().remove(0).holders;
    let causes: Vec<_> = holders.iter().filter_map(|holder| holder.cause).collect();
    assert_eq!(causes, [Cause::PrivateCopy, Cause::StuckUnmount]);
}

#[test]
fn the_save_at_the_exit_outlasts_a_read_that_fails() {
    let (mut world, mut agent) = after(&[]);
    for step in JOB {
        world.take(step, [agent.host()]);
    }
    agent.agent.read_events();
    let mut is_first = true;
    world.node.pages().on_pass = Some(Box::new(move |pages| {
        pages.refuses = std::mem::take(&mut is_first);
    }));

    agent.stop();

    let report = agent.successor(&world.node, BOOT).report();
    assert_eq!(report.state, State::InUse);
}

#[test]
fn an_episode_that_starts_during_a_scan_had_its_start_seen() {
    let (mut world, mut agent) = after(&[NodeMounts(Staging), Copy, FlushFails]);
    prompt(&mut agent, PROMPTS_A_SCAN);
    agent.agent.do_what_is_due();

    world.take(NodeUnmounts, [agent.host()]);
    overtake(&mut agent);
    agent.run_for(SETTLE);

    assert!(!agent.episodes()[0].at_least);
}

/// The copy of its own mount would be a proven leak, but for history.
const JOB: [Step; 2] = [JobMounts(Plain), Nest(0)];

#[test]
fn a_disk_that_a_job_mounts_during_a_census_is_no_leak() {
    // Its namespace, its filesystem, its mount.
    for read in 0..=3 {
        let mut world = World::new(false);
        let mut agent = Running::with_grace(&world.node, Duration::ZERO);
        // A device that is blocked is in every census.
        watch(&mut world, &mut agent, &[Step::OpenOrClose, FlushFails]);
        prompt(&mut agent, PROMPTS_A_RECHECK_FIRST);

        for step in JOB {
            world.take(step, [agent.host()]);
        }
        read_only(&mut agent, read);
        agent.agent.do_what_is_due();

        let stuck = &agent.agent.devices.exported().stuck[0];
        assert!(stuck.blocked && !stuck.leaked, "with {read} events read");
    }
}

#[test]
fn a_disk_that_a_job_mounts_during_a_question_is_no_leak() {
    let (mut world, mut agent) = after(&[]);
    for step in JOB {
        world.take(step, [agent.host()]);
    }

    let report = agent.report();

    assert_eq!(
        (report.state, report.basis),
        (State::InUse, Basis::Observed)
    );
}

/// `episode` may tell more than `other`: its agent has seen the node between two events.
fn tells_as_much(episode: &Episode, other: &Episode) -> bool {
    let facts = |it: &Episode| (it.state, it.basis, it.outcome, it.at_least, it.attempts);
    let last_release = |it: &Episode| it.released.as_ref().map(|actor| actor.time);
    let has = |moment: &Moment| {
        let mut own = episode.timeline.iter();
        own.any(|it| (it.event, it.actor.pid) == (moment.event, moment.actor.pid))
    };
    facts(episode) == facts(other)
        && last_release(episode) >= last_release(other)
        && other.timeline.iter().all(has)
}

/// Steps that come all at once.
#[derive(Clone, Debug)]
struct Burst {
    steps: Vec<Step>,
    /// How many censuses come before it, so that some bursts come in mid-scan.
    head_start: usize,
    /// How many of its events are read in time.
    read: usize,
}

fn bursts() -> impl Strategy<Value = Burst> {
    // A flush is judged by a census of its own, which reads the events first.
    let others = steps().prop_filter("no flush", |step| !matches!(step, FlushFails));
    let steps = prop_oneof![
        1 => Just(vec![FlushFails]),
        5 => prop::collection::vec(others, 1..4),
    ];
    (steps, 0..4_usize, 0..4_usize).prop_map(|(steps, head_start, read)| Burst {
        steps,
        head_start,
        read,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..crate::seeded() })]

    #[test]
    fn history_is_the_same_whichever_comes_first(
        unique_ids: bool,
        grace in prop::sample::select(&[Duration::ZERO, GRACE][..]),
        life in prop::collection::vec(bursts(), 1..12),
    ) {
        let mut world = World::new(unique_ids);
        let [mut steady, mut overtaken] = [(); 2].map(|()| Running::with_grace(&world.node, grace));
        for burst in life {
            prompt(&mut steady, PROMPTS_A_RECHECK_FIRST);
            prompt(&mut overtaken, PROMPTS_A_RECHECK_FIRST);
            for _ in 0..burst.head_start {
                overtaken.agent.do_what_is_due();
            }
            for &step in &burst.steps {
                world.take(step, [steady.host(), overtaken.host()]);
            }
            read_only(&mut overtaken, burst.read);
            overtake(&mut overtaken);
            for agent in [&mut steady, &mut overtaken] {
                agent.run_for(GRACE + SETTLE);
            }
            // Whether a healthy device is open is only as new as the last scan.
            let trouble = |agent: &Running| agent.state().max(State::InUse);
            prop_assert_eq!(trouble(&overtaken), trouble(&steady), "after {:?}", burst);
            let (found, wanted) = (overtaken.episodes(), steady.episodes());
            prop_assert_eq!(found.len(), wanted.len(), "after {:?}", burst);
            for (found, wanted) in found.iter().zip(&wanted) {
                prop_assert!(tells_as_much(found, wanted), "{found:?} for {wanted:?}");
            }
        }
    }
}
