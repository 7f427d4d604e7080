//! The agent's answers to the commands. Asking changes nothing that the agent knows or exports.
//!
//! An answer is worked out in steps of one batch at most, and the agent reads its events after each.

use std::time::Duration;

use tracer_model::history::Loss;
use tracer_model::plan::StepResult;
use tracer_model::{BootTime, Check, DeviceKey, Others, Query, Snapshot, snapshot_file};

use super::protocol::{Answer, Request};
use super::record::Record;
use super::state::Agent;
use crate::collect::{
    Background, Checking, Collector, Extent, Found, RELOAD_LOOKS, RELOAD_PAUSE, report_on,
};
use crate::events::{EventReader, Host};

/// The longest that a question waits for the agent to deal with what came before it.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(2);

/// What is left of an answer.
pub(super) type Rest<H> = Box<dyn FnOnce(&mut Agent<H>) -> Step<H> + Send>;

pub(super) struct Step<H> {
    /// For the command. The last step has its answer.
    pub says: Option<Answer>,
    /// To be done once that has been sent, and after this pause.
    pub rest: Option<(Duration, Rest<H>)>,
}

impl<H> Step<H> {
    fn then(pause: Duration, rest: impl FnOnce(&mut Agent<H>) -> Self + Send + 'static) -> Self {
        Self {
            says: None,
            rest: Some((pause, Box::new(rest))),
        }
    }
}

impl<H> From<Answer> for Step<H> {
    fn from(answer: Answer) -> Self {
        Self {
            says: Some(answer),
            rest: None,
        }
    }
}

/// Whether the answer would take in all that the agent had seen by `asked`. A question does not
/// hurry the agent, or a holder in passing would be blamed only because somebody asked.
pub(super) fn is_ready(agent: &Agent<impl Host>, request: &Request, asked: BootTime) -> bool {
    let is_behind = match request {
        Request::Why { .. } | Request::Snapshot { .. } | Request::Mounts(..) => {
            agent.reader.is_behind(asked) || agent.has_unexplained_unmount(asked)
        }
        Request::Check(_) | Request::List | Request::History { .. } => {
            agent.reader.is_behind(asked) || agent.is_behind(asked, asked + MAX_WAIT)
        }
        Request::Node | Request::Settings | Request::Released(_) | Request::Find(_) => false,
    };
    !is_behind || agent.reader.host.now().since(asked) >= MAX_WAIT
}

/// Looks at the node, and once more if a filesystem has begun meanwhile. Without its history, a
/// workload's own disk can pass for a leak.
pub(super) fn look<T>(
    agent: &mut Agent<impl Host>,
    at: impl Fn(&mut Collector, &Background) -> T,
) -> T {
    let (reader, grace) = (&mut agent.reader, agent.devices.grace());
    let once = |reader: &mut EventReader<_>| {
        let background = Background {
            history: &reader.history,
            grace: Some(grace.clone()),
            clock: Host::clock(&reader.host),
            gap: None,
        };
        (reader.collector).without_learning(|node| at(node, &background))
    };
    let found = once(reader);
    if reader.drain().is_empty() {
        found
    } else {
        once(reader)
    }
}

/// The first step.
pub(super) fn answer<H: Host + 'static>(agent: &mut Agent<H>, request: Request) -> Step<H> {
    let clock = agent.reader.host.clock();
    Step::from(match request {
        Request::Why { target, detail } => {
            match look(agent, |node, known| {
                node.snapshot_for_why(&target, detail, known)
            }) {
                Ok(snapshot) => {
                    return after_reloads(agent, snapshot, RELOAD_LOOKS, move |_, snapshot| {
                        let report = report_on(&snapshot, &target, detail);
                        report
                            .map_or_else(Answer::Unknown, |it| Answer::Report(it.into()))
                            .into()
                    });
                }
                Err(unknown) => Answer::Unknown(unknown),
            }
        }
        Request::Check(extent) => return check(agent, extent, |_, it| Answer::Check(it)),
        Request::List => {
            return check(agent, Extent::OF_LIST, |agent, check| {
                Answer::List(look(agent, |node, known| node.list(&check, known)))
            });
        }
        Request::Snapshot { targets } => {
            match look(agent, |node, known| node.snapshot_of(&targets, known)) {
                Ok(snapshot) => {
                    return Step::then(Duration::ZERO, |agent| {
                        after_reloads(agent, snapshot, RELOAD_LOOKS, |agent, it| {
                            as_file(agent, it).into()
                        })
                    });
                }
                Err(unknown) => Answer::Unknown(unknown),
            }
        }
        Request::Mounts(devices, filesystems) => {
            let snapshot = look(agent, |node, known| {
                node.history_for_release(&devices, &filesystems, known)
            });
            as_file(agent, snapshot)
        }
        Request::Find(query) => Answer::Devices(devices_meant(agent, &query)),
        Request::History { target } => Answer::History {
            episodes: {
                let devices = target
                    .as_ref()
                    .map(|it| devices_meant(agent, it))
                    .unwrap_or_default();
                agent
                    .devices
                    .episodes
                    .list(target.as_ref(), &devices, clock)
            },
            since: clock.at(agent.reader.history.since.unwrap_or_default()),
            now: clock.wall,
            state_problem: agent.status.state_problem.clone(),
        },
        Request::Node => Answer::Node {
            namespaces: agent.reader.collector.node().namespaces.clone(),
            state_problem: agent.status.state_problem.clone(),
        },
        Request::Settings => Answer::Settings(agent.reader.collector.settings_in_force()),
        Request::Released(act) => {
            if act.result == Some(StepResult::Unmounted) {
                *agent
                    .status
                    .counts
                    .released
                    .entry(act.automatic)
                    .or_default() += 1;
            }
            agent.record(Record::Release(act));
            Answer::Noted
        }
    })
}

/// [`Collector::wait_out_reloads`], with a step for each look.
fn after_reloads<H: Host + 'static>(
    agent: &mut Agent<H>,
    mut snapshot: Snapshot,
    looks: usize,
    go_on: impl FnOnce(&mut Agent<H>, Snapshot) -> Step<H> + Send + 'static,
) -> Step<H> {
    if looks > 0
        && agent
            .reader
            .collector
            .has_suspended_map(&mut snapshot.census)
    {
        Step::then(RELOAD_PAUSE, move |agent| {
            after_reloads(agent, snapshot, looks - 1, go_on)
        })
    } else {
        go_on(agent, snapshot)
    }
}

type Finish<H> = fn(&mut Agent<H>, Check) -> Answer;

fn check<H: Host + 'static>(agent: &mut Agent<H>, extent: Extent, finish: Finish<H>) -> Step<H> {
    let mut checking = look(agent, |node, known| Checking::begin(node, extent, known));
    if let Some(gap) = agent
        .gap_in_unmounts()
        .filter(|_| extent.others == Others::Shown)
    {
        checking.check.note_gap(gap);
    }
    next_batch(checking, finish)
}

/// The trees of holders go out as they are found, so the agent never has more than a batch of them.
fn next_batch<H: Host + 'static>(mut checking: Checking, finish: Finish<H>) -> Step<H> {
    let mut holders = checking.check.take_holders();
    // A command that needs none still hears that the agent is at work, and is found out if it has gone.
    holders.retain(|_| checking.extent.with_holders);
    let rest = move |agent: &mut Agent<H>| {
        let found = look(agent, |node, known| checking.look(node, known));
        let Some(found) = found else {
            return finish(agent, checking.check).into();
        };
        let take_in = move |found| {
            checking.take_in(found);
            next_batch(checking, finish)
        };
        match found {
            Found::Others(snapshot) => after_reloads(agent, snapshot, RELOAD_LOOKS, |_, it| {
                take_in(Found::Others(it))
            }),
            found => take_in(found),
        }
    };
    Step {
        says: Some(Answer::Holders(holders)),
        ..Step::then(Duration::ZERO, rest)
    }
}

fn devices_meant(agent: &mut Agent<impl Host>, query: &Query) -> Vec<DeviceKey> {
    let EventReader {
        collector, history, ..
    } = &mut agent.reader;
    collector.without_learning(|node| node.devices_meant(query, history))
}

/// `release` lifts a refusal only if every mount in a namespace has been seen.
pub(super) fn admit_skipped_mounts(agent: &Agent<impl Host>, snapshot: &mut Snapshot) {
    if agent.has_skipped_a_mount() {
        snapshot.history.lose(Loss::AnyMount, snapshot.clock.boot);
    }
}

fn as_file(agent: &Agent<impl Host>, mut snapshot: Snapshot) -> Answer {
    admit_skipped_mounts(agent, &mut snapshot);
    snapshot_file::write(&snapshot)
        .map_or(Answer::SnapshotTooLarge, |file| Answer::Snapshot { file })
}
