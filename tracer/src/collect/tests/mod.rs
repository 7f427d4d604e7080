//! From fake kernel memory to reports and checks.

mod plans;

use std::time::Duration;

use proptest::prelude::*;
use tracer_model::census::Census;
use tracer_model::diagnosis::summarise;
use tracer_model::history::{Actor, Attempt, History, Tool};
use tracer_model::plan::{Goal, Reason, plan};
use tracer_model::report::Topic;
use tracer_model::{
    BootTime, Cause, Check, Detail, MountId, Pid, Report, Snapshot, State, Subject, diagnose,
    snapshot_file, text,
};

use super::Background;
use super::census::fake::{FakeNode, NUMBER, Propagation, device, held};
use crate::events::Host;
use crate::events::fake::{FakeHost, actor};
use crate::json;
use crate::kernel::{Address, Pointer};

pub fn snapshot(node: &FakeNode, census: Census, history: &History) -> Snapshot {
    let subjects = vec![Subject::Device(device(&census).info.key)];
    let snapshot = Snapshot::new(
        subjects,
        census,
        history,
        FakeHost::new().clock(),
        Detail::Grouped,
    );
    node.collector().name(snapshot, Detail::Grouped)
}

pub fn report_on(snapshot: &Snapshot) -> Report {
    diagnose(snapshot, snapshot.subjects[0], Detail::Grouped).unwrap()
}

fn replayed(snapshot: &Snapshot) -> Snapshot {
    snapshot_file::read(&snapshot_file::write(snapshot).unwrap()).unwrap()
}

fn refusals(snapshot: &Snapshot) -> Vec<Reason> {
    let refusals = plan(snapshot, held(&snapshot.census), Goal::Free).refusals;
    refusals.iter().map(|refusal| refusal.reason).collect()
}

fn check(node: &FakeNode, at_risk: bool) -> Check {
    let background = Background {
        history: &History::default(),
        grace: None,
        gap: None,
        clock: FakeHost::new().clock(),
    };
    let extent = super::Extent {
        at_risk,
        others: tracer_model::Others::Ignored,
        with_holders: true,
    };
    node.collector().check(extent, &background)
}

/// A history of removals that failed this many minutes ago, on today's holders.
fn failures(census: &Census, minutes: &[u64]) -> History {
    let mut history = History {
        since: Some(BootTime(0)),
        ..History::default()
    };
    for &minutes in minutes {
        let actor = Actor {
            time: BootTime(0) + Duration::from_mins(60 - minutes),
            ..actor(4711, "multipath")
        };
        let openers = census.openers(device(census));
        history.device(NUMBER).failed(Attempt {
            tool: Tool::Multipath,
            actor,
            openers,
            passers: Vec::new(),
            transient: false,
        });
    }
    history
}

fn state(node: &FakeNode, minutes: &[u64]) -> State {
    report_on(&snapshot(
        node,
        node.census(),
        &failures(&node.census(), minutes),
    ))
    .state
}

#[test]
fn a_mounted_device_is_blocked_by_its_second_refusal_for_a_quarter_of_an_hour() {
    let node = FakeNode::new();
    assert_eq!(
        [&[][..], &[1], &[20, 14], &[20, 16]].map(|minutes| state(&node, minutes)),
        [State::InUse, State::InUse, State::Blocked, State::InUse]
    );
}

#[test]
fn a_leaked_device_stays_blocked_until_it_is_free() {
    let mut node = FakeNode::new();
    node.copy(70, Propagation::Private);
    assert_eq!(state(&node, &[]), State::AtRisk);
    node.unmount(node.own.volume, false);
    assert_eq!(
        [state(&node, &[]), state(&node, &[59])],
        [State::Leaked, State::Blocked]
    );
}

#[test]
fn a_refusal_does_not_pass_to_a_later_holder() {
    let node = FakeNode::new();
    let mut history = failures(&node.census(), &[2, 1]);
    history.filesystem_released(node.filesystem, NUMBER, actor(9, "umount"));
    assert_eq!(
        report_on(&snapshot(&node, node.census(), &history)).state,
        State::InUse
    );
}

#[test]
fn a_report_reads_from_the_verdict_down_to_the_cure() {
    let mut node = FakeNode::new();
    node.copy(70, Propagation::Private);
    node.unmount(node.own.volume, false);
    let history = failures(&node.census(), &[12, 0]);
    insta::assert_snapshot!(text::report(&report_on(&snapshot(
        &node,
        node.census(),
        &history
    ))));
}

#[test]
fn a_remote_filesystem_is_not_cleared_of_faults_by_tasks_that_could_not_be_read() {
    const CEPH: u64 = 0x00c3_6400;
    let node = FakeNode::new();
    node.pages()
        .set(node.filesystem, &[(node.layout.superblock_magic, CEPH)]);
    let mut collector = node.collector();
    let prefilter = collector.full_node_summary().faults;
    assert_eq!(collector.fault_suspects(&prefilter), []);

    node.pages().current_task = Address::NULL;

    assert_eq!(collector.fault_suspects(&prefilter).len(), 1);
}

#[test]
fn a_check_that_could_not_see_is_no_all_clear() {
    let mut node = FakeNode::new();
    assert_eq!(check(&node, true).found_trouble(), Ok(false));

    let link = node
        .copy(70, Propagation::Private)
        .volume
        .member(node.layout.mount_superblock_link);
    node.pages().set(link, &[(0, link.0)]);
    assert!(check(&node, true).found_trouble().is_err());

    node.pages().current_task = Address::NULL;
    let blind = check(&node, false);
    assert!(blind.found_trouble().is_err());
    assert!(text::check(&blind, "").starts_with("cannot tell"));
}

#[test]
fn a_risk_counts_only_if_the_same_namespace_is_there_at_the_second_look() {
    let mut node = FakeNode::new();
    let passing = node.copy(70, Propagation::Private);
    let first = check(&node, true);
    assert!(first.needs_second_look());
    node.unmount(passing.volume, false);
    node.copy(71, Propagation::Private);

    let (mut second, mut third) = (check(&node, true), check(&node, true));
    third.confirm_by(&second);
    second.confirm_by(&first);

    assert_eq!(
        [second.found_trouble(), third.found_trouble()],
        [Ok(false), Ok(true)]
    );
    assert!(text::check(&second, "").contains("Pending"));
}

#[test]
fn a_subject_need_not_be_a_device() {
    let mut node = FakeNode::new();
    let (follower, private) = (
        node.copy(60, Propagation::Slave),
        node.copy(61, Propagation::Private),
    );
    for (pid, space) in [(70, node.own), (71, follower), (72, private)] {
        node.open(node.task(pid, "user", space.address), Some(space.volume));
    }
    node.chain_on_mountpoint(&[node.own.volume, follower.volume, private.volume]);
    let (filesystem, id) = (node.filesystem, MountId(2));
    let subjects = [
        Subject::Mount { filesystem, id },
        Subject::Filesystem(filesystem),
    ];
    let snapshot = node.collector().snapshot(
        subjects.into(),
        &History::default(),
        FakeHost::new().clock(),
        Detail::Grouped,
    );

    let snapshot = replayed(&snapshot);
    let [mount, filesystem] =
        [0, 1].map(|index| diagnose(&snapshot, snapshot.subjects[index], Detail::Grouped).unwrap());

    let pids = |report| {
        summarise(report)
            .iter()
            .filter_map(|holder| holder.pid)
            .collect::<Vec<_>>()
    };
    assert_eq!(mount.device.as_ref().unwrap().sysfs_name, "dm-3");
    assert_eq!(pids(&mount), [Pid(70), Pid(71)]);
    assert_eq!(
        (filesystem.state, &pids(&filesystem)[..]),
        (State::AtRisk, &[Pid(70), Pid(71), Pid(61)][..])
    );
}

#[test]
fn no_advice_ends_a_daemon_that_is_not_listed() {
    let mut node = FakeNode::new();
    let copy = node.copy(70, Propagation::Private);
    node.mount_below(copy);
    node.unmount(node.own.volume, false);
    for pid in 71..90 {
        node.task(pid, "worker", copy.address);
    }
    let commands = |node: &FakeNode| {
        let advice = report_on(&snapshot(node, node.census(), &History::default())).advice;
        advice
            .into_iter()
            .filter(|advice| advice.topic == Topic::Now)
            .flat_map(|advice| advice.commands)
            .collect::<Vec<_>>()
    };
    assert_eq!(commands(&node), ["pkill --ns 70 --nslist mnt"]);

    node.task(90, "containerd", copy.address);

    assert_eq!(commands(&node), [""; 0]);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pod {
    Private,
    Slave,
    SlaveWithChild,
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    #[test]
    fn exactly_the_copies_that_were_at_risk_are_named_once_the_node_has_unmounted(
        pods in prop::collection::vec(prop::sample::select(&[Pod::Private, Pod::Slave, Pod::SlaveWithChild][..]), 0..12),
    ) {
        let (mut node, history) = (FakeNode::new(), History::default());
        let (mut followers, mut expected) = (Vec::new(), Vec::new());
        for (pid, &pod) in (70..).zip(&pods) {
            let copy = node.copy(pid, if pod == Pod::Private { Propagation::Private } else { Propagation::Slave });
            match pod {
                Pod::Private => expected.push((Some(Cause::PrivateCopy), Some(Pid(pid)))),
                Pod::Slave => followers.push(copy.volume),
                Pod::SlaveWithChild => {
                    node.mount_below(copy);
                    expected.push((Some(Cause::ChildMount), Some(Pid(pid))));
                }
            }
        }
        let named = |report: &Report| -> Vec<_> {
            summarise(report).iter().filter(|found| found.pid.is_some()).map(|found| (found.cause, found.pid)).collect()
        };

        let before = report_on(&snapshot(&node, node.census(), &history));
        prop_assert_eq!(before.state, if expected.is_empty() { State::InUse } else { State::AtRisk });
        prop_assert_eq!(&named(&before), &expected);
        prop_assert_eq!(node.passes_the_prefilter(), expected.is_empty());
        prop_assume!(!expected.is_empty());

        for mount in followers.into_iter().chain([node.own.volume]) {
            node.unmount(mount, false);
        }
        let snapshot = snapshot(&node, node.census(), &history);
        let after = report_on(&snapshot);
        prop_assert_eq!(json::line(&report_on(&replayed(&snapshot))), json::line(&after));
        prop_assert_eq!((after.state, named(&after)), (State::Leaked, expected));
        let topics: Vec<_> = after.advice.iter().map(|advice| advice.topic).collect();
        prop_assert!(topics.is_sorted() && topics.contains(&Topic::First));

        let with_child = pods.iter().filter(|&&pod| pod == Pod::SlaveWithChild).count();
        prop_assert_eq!(refusals(&snapshot), vec![Reason::MountsBelow; with_child]);
        let advises_release = after.advice.iter().flat_map(|advice| &advice.commands).any(|command| command.contains("release"));
        prop_assert_eq!(advises_release, with_child == 0);
    }
}
