//! The agent's answers to the commands. Asking changes nothing that the agent knows or exports.

use std::time::Duration;

use tracer_model::history::Loss;
use tracer_model::plan::StepResult;
use tracer_model::{BootTime, DeviceKey, Query, Snapshot, snapshot_file};

use super::protocol::{Answer, Request};
use super::record::Record;
use super::state::Agent;
use crate::collect::{Background, Collector};
use crate::events::{EventReader, Host};

/// The longest that a question waits for the agent to deal with what came before it.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(2);

/// Whether the answer would take in all that the agent had seen by `asked`. A question does not
/// hurry the agent, or a holder in passing would be blamed only because somebody asked.
pub(super) fn is_ready(agent: &Agent<impl Host>, request: &Request, asked: BootTime) -> bool {
    let is_behind = match request {
        Request::Why { .. } | Request::Snapshot { .. } | Request::Mounts(..) => {
            agent.reader.is_behind(asked) || agent.has_unexplained_unmount(asked)
        }
        Request::Check { .. } | Request::List | Request::History { .. } => {
            agent.reader.is_behind(asked) || agent.is_behind(asked)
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

pub(super) fn answer(agent: &mut Agent<impl Host>, request: Request) -> Answer {
    let clock = agent.reader.host.clock();
    match request {
        Request::Why { target, detail } => {
            let report = look(agent, |node, known| node.why(&target, detail, known));
            report.map_or_else(Answer::Unknown, |report| Answer::Report(report.into()))
        }
        Request::Check { at_risk, others } => Answer::Check(look(agent, |node, known| {
            node.check(at_risk, others, known)
        })),
        Request::List => Answer::List(look(agent, Collector::list)),
        Request::Snapshot { targets } => {
            let snapshot = look(agent, |node, known| node.snapshot_of(&targets, known));
            snapshot.map_or_else(Answer::Unknown, |snapshot| as_file(agent, snapshot))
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
