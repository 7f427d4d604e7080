use std::time::Duration;

use proptest::prelude::*;

use super::plan::Reason;
use super::report::Topic;
use super::*;
use crate::census::fake::{FakeNode, NUMBER, Propagation, device};
use crate::history::{Actor, Attempt, Tool};
use crate::kernel::Pid;

const NOW: BootTime = BootTime(3_600_000_000_000);

struct Nameless;

impl Names for Nameless {
    fn is_init(&self, _: &Task) -> bool {
        false
    }
    fn of_task(&self, _: &Task) -> Option<Arc<Workload>> {
        None
    }

    fn of_cgroups(&self, _: &Cgroups) -> Option<Arc<Workload>> {
        None
    }
}

fn evidence<'a>(census: &'a Census, history: &'a History) -> Evidence<'a> {
    let clock = Clock {
        boot: NOW,
        wall: "2026-03-02T14:14:09Z".parse().unwrap(),
    };
    Evidence {
        census,
        history,
        since: Some(BootTime(0)),
        names: &Nameless,
        clock,
        volume_directories: &[],
    }
}

pub fn report_on(census: &Census, history: &History) -> Report {
    let evidence = evidence(census, history);
    evidence.report(
        device(census),
        &evidence.standing(device(census)),
        None,
        Detail::Grouped,
    )
}

/// A history of removals that failed this many minutes ago, on today's holders.
fn failures(census: &Census, minutes: &[u64]) -> History {
    let mut history = History::default();
    for &minutes in minutes {
        let actor = Actor {
            time: BootTime(0) + Duration::from_mins(60 - minutes),
            ..Actor::sample(4711, "multipath")
        };
        let openers = openers(census, device(census));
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
    let census = node.census();
    report_on(&census, &failures(&census, minutes)).state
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
    history.device(NUMBER).saw_openers(&[], NOW);
    assert_eq!(report_on(&node.census(), &history).state, State::InUse);
}

#[test]
fn a_report_reads_from_the_verdict_down_to_the_cure() {
    let mut node = FakeNode::new();
    node.copy(70, Propagation::Private);
    node.unmount(node.own.volume, false);
    let census = node.census();
    insta::assert_snapshot!(crate::export::text::report(&report_on(
        &census,
        &failures(&census, &[12, 0])
    )));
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
            culprits(report).iter().filter(|found| found.pid.is_some()).map(|found| (found.cause, found.pid)).collect()
        };

        let before = report_on(&node.census(), &history);
        prop_assert_eq!(before.state, if expected.is_empty() { State::InUse } else { State::AtRisk });
        prop_assert_eq!(&named(&before), &expected);
        prop_assert_eq!(node.passes_the_prefilter(), expected.is_empty());
        prop_assume!(!expected.is_empty());

        for mount in followers.into_iter().chain([node.own.volume]) {
            node.unmount(mount, false);
        }
        let census = node.census();
        let after = report_on(&census, &history);
        prop_assert_eq!((after.state, named(&after)), (State::Leaked, expected));
        let topics: Vec<_> = after.advice.iter().map(|advice| advice.topic).collect();
        prop_assert!(topics.is_sorted() && topics.contains(&Topic::First));

        let plan = evidence(&census, &history).plan(device(&census), &plan::Witness::default());
        let with_child = pods.iter().filter(|&&pod| pod == Pod::SlaveWithChild).count();
        prop_assert_eq!(plan.refusals.iter().map(|refusal| refusal.reason).collect::<Vec<_>>(), vec![Reason::MountsBelow; with_child]);
        let advises_release = after.advice.iter().flat_map(|advice| &advice.commands).any(|command| command.contains("release"));
        prop_assert_eq!(advises_release, with_child == 0);
    }
}
