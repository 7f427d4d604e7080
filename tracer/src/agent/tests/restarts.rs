//! Restarts, lost events and a wall clock that is set: none may change a verdict.

use std::time::Duration;

use proptest::prelude::*;
use tracer_model::episode::Ending;
use tracer_model::history::Loss;
use tracer_model::plan::{Goal, Reason, plan};
use tracer_model::report::HistoryKind;
use tracer_model::{Basis, Pid, Query, State, text};

use super::running::{BOOT, GRACE, MOMENT, Running, SETTLE, after, watch};
use super::world::Step::{
    self, Bind, Change, Copy, End, FlushFails, JobMounts, NodeMounts, NodeUnmounts,
};
use super::world::{BLOCKED, World, steps};
use crate::collect::census::fake::Directory::{Plain, Staging};
use crate::collect::census::fake::{NUMBER, held};
use crate::events::Host;

/// Stops the agent, takes the steps, and starts the next a minute later.
fn miss(world: &mut World, mut agent: Running, steps: &[Step]) -> Running {
    agent.stop();
    for &step in steps {
        world.take(step, []);
    }
    agent.host().now = agent.host().now + Duration::from_mins(1);
    agent.successor(&world.node, BOOT)
}

fn verdict(agent: &mut Running) -> (State, Basis) {
    let report = agent.report();
    (report.state, report.basis)
}

fn refusals(agent: &mut Running) -> Vec<Reason> {
    let snapshot = agent.snapshot();
    let refusals = plan(&snapshot, held(&snapshot.census), Goal::Free).refusals;
    refusals.iter().map(|refusal| refusal.reason).collect()
}

/// All that an operator, a script or an alert goes by. Times may differ by when a census came.
fn verdicts(agent: &mut Running) -> String {
    let (report, devices) = (agent.report(), agent.status.devices.clone());
    let causes: Vec<_> = report.all_holders().map(|holder| holder.cause).collect();
    let actors: Vec<_> = report
        .history
        .iter()
        .map(|it| (it.event, it.actor.pid))
        .collect();
    let stuck = devices
        .stuck
        .iter()
        .map(|it| (it.blocked, it.leaked, it.failures, &it.volume, &it.holders));
    // Whether a healthy device is open is only as new as the last scan.
    let troubled: Vec<_> = devices.by_state.range(State::AtRisk..).collect();
    let episodes = agent.episodes();
    let mut episodes: Vec<_> = (episodes.iter())
        .map(|it| {
            format!(
                "{:?}",
                (
                    it.state,
                    it.outcome,
                    it.attempts,
                    it.at_least,
                    &it.mount_path
                )
            )
        })
        .collect();
    episodes.sort();
    let checks = [false, true].map(|at_risk| agent.check(at_risk).found_trouble().ok());
    format!(
        "{:?}",
        (
            (
                report.state,
                report.basis,
                report.failures,
                &report.volume,
                causes,
                actors
            ),
            (
                troubled,
                stuck.collect::<Vec<_>>(),
                &devices.at_risk,
                &devices.maybe_leaked
            ),
            (episodes, checks, refusals(agent)),
        )
    )
}

#[derive(Clone, Copy, Debug)]
enum Restart {
    No,
    Stopped,
    Killed,
}

fn restarts() -> impl Strategy<Value = Restart> {
    prop_oneof![3 => Just(Restart::No), 1 => Just(Restart::Stopped), 1 => Just(Restart::Killed)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    #[test]
    fn no_restart_changes_a_verdict(
        unique_ids: bool,
        // No pause ends close to the end of a grace, which two agents may see a moment apart.
        life in prop::collection::vec((steps(), prop::sample::select(&[7, 7, 42][..]), restarts()), 4..20),
    ) {
        let mut world = World::new(unique_ids);
        let [mut steady, mut restarted] = [(); 2].map(|()| Running::on(&world.node));
        for (step, seconds, restart) in life {
            world.take(step, [steady.host(), restarted.host()]);
            steady.run_for(Duration::from_secs(seconds));
            restarted.run_for(Duration::from_secs(seconds));
            if let Restart::Stopped = restart {
                restarted.stop();
            }
            if let Restart::Stopped | Restart::Killed = restart {
                restarted = restarted.successor(&world.node, BOOT);
                steady.run_for(MOMENT);
                prop_assert_eq!(restarted.events(), ["ready"]);
            }
            prop_assert_eq!(verdicts(&mut restarted), verdicts(&mut steady), "after {:?}", step);
        }
    }
}

#[test]
fn a_jobs_own_disk_stays_its_own_whatever_is_lost() {
    for loss in [
        Loss::Anything,
        Loss::Mount(NUMBER),
        Loss::Filesystem(NUMBER),
    ] {
        let (mut world, mut agent) = after(&[JobMounts(Plain)]);
        agent.host().lost += 1;
        agent.host().losses.push(loss);
        agent.run_for(SETTLE);
        let mut agent = miss(&mut world, agent, &[Change(0)]);

        assert_eq!(verdict(&mut agent), (State::InUse, Basis::Observed));
        assert_eq!(refusals(&mut agent), [Reason::OwnVolume]);
    }
}

#[test]
fn a_disk_that_a_job_was_seen_to_mount_is_never_proven_a_leak() {
    let (mut world, agent) = after(&[JobMounts(Plain)]);
    let mut agent = miss(&mut world, agent, &[Step::Nest(0)]);
    agent.run_for(GRACE * 2);

    assert_eq!(verdict(&mut agent), (State::InUse, Basis::Inferred));
    assert_eq!(refusals(&mut agent), [Reason::OwnVolume]);
}

#[test]
fn a_new_leak_in_the_place_of_the_last_is_a_new_episode() {
    let (mut world, agent) = after(&BLOCKED);
    let mut agent = miss(
        &mut world,
        agent,
        &[End(0), NodeMounts(Staging), Copy, NodeUnmounts],
    );
    agent.run_for(GRACE * 2);

    let outcomes: Vec<_> = agent.episodes().iter().map(|it| it.outcome).collect();
    assert_eq!(outcomes, [Some(Ending::Freed), None]);
}

#[test]
fn a_file_that_is_read_late_loses_no_episode() {
    let (world, mut first) = after(&BLOCKED);
    let saved = tracer_model::state::file::read(&first.file).unwrap();
    let now = saved.stamp.clone();
    let mut second = Running::on(&world.node);

    second.agent.add_earlier(saved.resume(&now).0);
    second.run_for(MOMENT);

    let episode = second.episodes().remove(0);
    assert_eq!(
        (&episode.id, episode.outcome),
        (&first.episodes()[0].id, Some(Ending::Unknown))
    );
    assert_eq!(second.events(), ["resolved"]);
}

#[test]
fn an_episode_is_found_by_a_name_that_its_map_has_lost() {
    let (world, mut agent) = after(&BLOCKED);
    std::fs::write(world.node.in_sysfs().join("dm/name"), "renamed\n").unwrap();
    agent.run_for(GRACE);

    let (device, clock) = (Query::new(b"data"), agent.host().clock());
    let found = agent.agent.devices.episodes.list(Some(&device), &[], clock);
    assert_eq!(found[0].name(), "renamed");
}

#[test]
fn a_leak_that_began_with_no_agent_is_known_by_what_the_last_saw() {
    let (mut world, agent) = after(&[NodeMounts(Staging), Bind]);
    let mut agent = miss(&mut world, agent, &[NodeUnmounts]);
    agent.run_for(GRACE * 2);

    assert_eq!(verdict(&mut agent), (State::Leaked, Basis::Observed));
    let [episode] = &agent.episodes()[..] else {
        panic!("not one episode")
    };
    assert!(episode.at_least && episode.volume.is_some());
}

#[test]
fn a_new_filesystem_at_the_old_address_inherits_nothing() {
    let (mut world, agent) = after(&[NodeMounts(Plain), Copy, NodeUnmounts, FlushFails]);
    let mut agent = miss(&mut world, agent, &[End(0), JobMounts(Plain)]);
    agent.run_for(GRACE * 2);

    let report = agent.report();
    assert_eq!(
        (report.basis, report.failures, report.history.len()),
        (Basis::Inferred, 0, 0)
    );
    assert_eq!(agent.state(), State::InUse);
}

#[test]
fn nor_does_it_when_the_events_are_lost() {
    let (mut world, mut agent) = after(&[NodeMounts(Plain)]);
    for step in [NodeUnmounts, JobMounts(Plain)] {
        world.take(step, []);
    }
    agent.run_for(GRACE * 4);

    assert_eq!(
        (verdict(&mut agent).1, agent.state()),
        (Basis::Inferred, State::InUse)
    );
}

#[test]
fn the_end_of_one_filesystem_is_never_told_of_the_next() {
    let released_by = |agent: &mut Running| -> Vec<_> {
        let entries = agent.report().history.into_iter();
        entries
            .filter(|it| it.event == HistoryKind::Released)
            .map(|it| it.actor.pid)
            .collect()
    };
    for first_end_is_read_late in [false, true] {
        let (mut world, mut agent) = after(&[NodeMounts(Plain)]);
        world.take(NodeUnmounts, [agent.host()]);
        let late = first_end_is_read_late.then(|| agent.host().events.pop().unwrap());
        world.take(NodeMounts(Plain), [agent.host()]);
        agent.run_for(MOMENT);
        agent.host().events.extend(late);
        agent.run_for(MOMENT);
        assert_eq!(agent.report().history[0].actor.pid, Pid(103));

        // The census sees the second end before its event has been read.
        world.take(NodeUnmounts, [agent.host()]);
        assert_eq!(released_by(&mut agent), []);
        agent.run_for(MOMENT);
        assert_eq!(released_by(&mut agent), [Pid(104)]);
    }
}

#[test]
fn an_episode_goes_on_through_a_restart_and_a_step_of_the_clock() {
    let (mut world, mut agent) = after(&BLOCKED);
    let first = agent.episodes().remove(0);
    let mut agent = miss(&mut world, agent, &[]);
    watch(&mut world, &mut agent, &[Step::SetClock(86_400)]);
    let since = agent.status.devices.stuck[0].since;
    watch(&mut world, &mut agent, &[FlushFails, End(0)]);

    let [episode] = &agent.episodes()[..] else {
        panic!("not one episode")
    };
    assert_eq!(
        (&episode.id, episode.attempts, episode.at_least),
        (&first.id, 2, false)
    );
    assert_eq!(episode.duration().as_secs(), 60 + 4 * SETTLE.as_secs() - 1);
    assert_eq!(since.duration_since(first.started).as_hours(), 24);
    let ended = episode.ended.unwrap();
    insta::assert_snapshot!(
        text::history(std::slice::from_ref(episode), None, ended).replace(&*episode.id, "ID")
    );
}

#[test]
fn an_episode_that_ended_with_no_agent_lasted_at_least_until_the_last_stopped() {
    let (mut world, agent) = after(&BLOCKED);
    let mut agent = miss(&mut world, agent, &[End(0)]);

    let episode = agent.episodes().remove(0);
    assert_eq!(
        (episode.outcome, text::lasted(&episode).as_str()),
        (Some(Ending::Freed), "at least 13 seconds")
    );
}

#[test]
fn only_ended_episodes_outlive_a_reboot() {
    let (world, mut agent) = after(&[&BLOCKED[..], &[End(0)], &BLOCKED].concat());
    let mut agent = agent.successor(&world.node, "another boot");

    let outcomes: Vec<_> = agent
        .episodes()
        .iter()
        .map(|episode| episode.outcome)
        .collect();
    assert_eq!(outcomes, [Some(Ending::Freed), Some(Ending::Rebooted)]);
    assert_eq!(
        (agent.report().failures, agent.report().history.len()),
        (0, 0)
    );
}

#[test]
fn a_blind_successor_still_exports_what_was_stuck() {
    let (mut world, mut agent) = after(&BLOCKED);
    world.node.mount_circle();
    let successor = agent.successor(&world.node, BOOT);

    assert!(!successor.status.census.unwrap().complete);
    let [before, after] = [agent, successor].map(|agent| {
        let stuck = &agent.status.devices.stuck[0];
        (stuck.blocked, stuck.since, stuck.failures)
    });
    assert_eq!(after, before);
}

#[test]
fn an_idle_agent_writes_nothing_even_with_a_stuck_device() {
    for steps in [&BLOCKED[..1], &BLOCKED[..2], &BLOCKED] {
        let (_world, mut agent) = after(steps);
        agent.run_for(GRACE * 2);
        let writes = agent.writes;
        agent.run_for(Duration::from_mins(20));
        assert_eq!(agent.writes, writes, "{steps:?}");
    }
}

#[test]
fn the_file_has_no_kernel_address() {
    let (_world, agent) = after(&[&BLOCKED[..], &[Step::OpenOrClose, FlushFails]].concat());
    let text = String::from_utf8(agent.file).unwrap();
    let numbers = text
        .split(|it: char| !it.is_ascii_digit())
        .flat_map(str::parse::<u64>);
    assert!(
        text.contains(r#""file":"#) && numbers.max() < Some(1 << 56),
        "{text}"
    );
}

#[test]
fn with_no_history_a_proof_is_kept_and_an_inference_raises_nothing() {
    let unwatched = |steps: &[Step]| {
        let mut world = World::new(false);
        for &step in steps {
            world.take(step, []);
        }
        let agent = Running::on(&world.node);
        (world, agent)
    };
    let (mut world, mut agent) = unwatched(&[NodeMounts(Plain), Copy, NodeUnmounts]);
    watch(&mut world, &mut agent, &[Change(0)]);
    agent.run_for(GRACE * 2);
    assert_eq!(
        (verdict(&mut agent), agent.state()),
        ((State::Leaked, Basis::Proven), State::Leaked)
    );

    for (directory, exported) in [(Plain, State::InUse), (Staging, State::Leaked)] {
        let (_world, mut agent) =
            unwatched(&[NodeMounts(directory), Copy, Change(0), NodeUnmounts]);
        agent.run_for(GRACE * 2);
        let (is_raised, snapshot) = (exported == State::Leaked, agent.snapshot());
        assert_eq!(
            (verdict(&mut agent), agent.state()),
            ((State::Leaked, Basis::Inferred), exported)
        );
        assert_eq!(agent.check(false).found_trouble(), Ok(is_raised));
        assert_eq!(agent.status.devices.maybe_leaked.is_empty(), is_raised);
        assert_eq!(text::report(&agent.report()).contains("--apply"), is_raised);
        assert_eq!(
            plan(&snapshot, held(&snapshot.census), Goal::Free).is_doubtful,
            !is_raised
        );
    }
}
