//! The agent's answers to the commands. Asking changes nothing that the agent knows or exports.

use std::time::Duration;

use tracer_model::{BootTime, Snapshot, snapshot_file};

use super::protocol::{Answer, Request};
use super::record::Record;
use super::state::Agent;
use crate::collect::Background;
use crate::events::Host;

/// The longest that a question waits for the agent to deal with what came before it.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(2);

/// Whether the answer would take in all that the agent had seen by `asked`. A question does not
/// hurry the agent, or a holder in passing would be blamed only because somebody asked.
pub(super) fn is_ready(agent: &Agent<impl Host>, request: &Request, asked: BootTime) -> bool {
    let is_behind = match request {
        Request::Why { .. } | Request::Snapshot { .. } => agent.reader.is_behind(asked),
        Request::Check { .. } | Request::History { .. } => {
            agent.reader.is_behind(asked) || agent.is_behind(asked)
        }
        Request::Node | Request::Released { .. } => false,
    };
    !is_behind || agent.reader.host.now().since(asked) >= MAX_WAIT
}

pub(super) fn answer(agent: &mut Agent<impl Host>, request: Request) -> Answer {
    let (clock, history) = (agent.reader.host.clock(), &agent.reader.history);
    let background = Background {
        history,
        grace: Some(agent.devices.grace()),
        clock,
        gap: None,
    };
    let collector = &mut agent.reader.collector;
    match request {
        Request::Why { device, detail } => {
            let report = collector.without_learning(|node| node.why(&device, detail, &background));
            report.map_or_else(Answer::Unknown, |report| Answer::Report(report.into()))
        }
        Request::Check { at_risk } => {
            Answer::Check(collector.without_learning(|node| node.check(at_risk, &background)))
        }
        Request::Snapshot { devices } => {
            let snapshot =
                collector.without_learning(|node| node.snapshot_of(&devices, &background));
            let write = |mut snapshot: Snapshot| {
                // `release` lifts a refusal only if every mount in a namespace has been seen.
                if agent.has_skipped_a_mount() {
                    snapshot.history.whole_since = clock.boot;
                }
                snapshot_file::write(&snapshot)
            };
            match snapshot.map(write) {
                Ok(Ok(file)) => Answer::Snapshot { file },
                Ok(Err(_)) => Answer::SnapshotTooLarge,
                Err(unknown) => Answer::Unknown(unknown),
            }
        }
        Request::History { device } => Answer::History {
            episodes: agent.devices.episodes.list(device.as_ref(), clock),
            since: clock.at(history.since.unwrap_or_default()),
            now: clock.wall,
        },
        Request::Node => Answer::Node(collector.node().namespaces.clone()),
        Request::Released { device, actions } => {
            for action in actions {
                agent.record(Record::Release {
                    device: device.clone(),
                    action,
                });
            }
            Answer::Noted
        }
    }
}
