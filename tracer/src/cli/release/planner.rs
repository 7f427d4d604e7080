//! Which devices a release is for, and their plans: from this process's own census, with the
//! agent's history.

use std::collections::BTreeSet;

use anyhow::Result;
use tracer_model::diagnosis::assess;
use tracer_model::history::History;
use tracer_model::plan::{self, Goal, Reason, Refusal, Release};
use tracer_model::{Check, Detail, DeviceKey, DeviceQuery, Gap, Snapshot, Unknown, snapshot_file};

use super::Arguments;
use crate::agent::protocol::{self, Answer, NoAgent, Request};
use crate::cli::{note, source};
use crate::collect::{self, Collector, subjects};
use crate::kernel;

/// How often it is tried to take a census that is whole, and agrees with the agent's.
const TRIES: usize = 3;

pub(super) struct Plans {
    pub releases: Vec<Release>,
    /// Why `--all` may have missed a device.
    pub gaps: BTreeSet<Gap>,
}

/// The devices that were asked for, or found.
#[derive(Default)]
struct Targets {
    /// With what each was called, if it was named.
    devices: Vec<(DeviceKey, Option<DeviceQuery>)>,
    gaps: BTreeSet<Gap>,
}

impl Targets {
    fn named(
        queries: impl Iterator<Item = DeviceQuery>,
        mut find: impl FnMut(&DeviceQuery) -> Result<DeviceKey, Unknown>,
    ) -> Result<Self, Unknown> {
        let devices = queries.map(|query| Ok((find(&query)?, Some(query))));
        Ok(Self {
            devices: devices.collect::<Result<_, _>>()?,
            ..Self::default()
        })
    }

    fn found(check: &Check, goal: Goal) -> Self {
        let keys = check.devices_for(goal).into_iter();
        Self {
            devices: keys.map(|key| (key, None)).collect(),
            gaps: check.gaps().clone(),
        }
    }

    fn plans(mut self, snapshot: &Snapshot, goal: Goal) -> Result<Plans, Unknown> {
        let (census, mut releases) = (&snapshot.census, Vec::<Release>::new());
        // A device's plan is for all that is stacked on it, too.
        let devices = (self.devices.iter()).filter_map(|(key, _)| census.devices.get(key));
        let uppers = devices.flat_map(|device| census.stack(device).into_iter().skip(1));
        let uppers: BTreeSet<_> = uppers.map(|upper| upper.info.key).collect();
        for (key, query) in &self.devices {
            let Some(device) = census.devices.get(key) else {
                match query {
                    Some(query) => return Err(Unknown::missed(query, &census.gaps)),
                    None => self.gaps.extend(&census.gaps),
                }
                continue;
            };
            let is_covered = query.is_none() && uppers.contains(key);
            if is_covered || releases.iter().any(|known| known.key == *key) {
                continue;
            }
            let mut release = Release::new(snapshot, device, goal);
            // Only a name says that the operator has thought about this very device.
            let is_doubtful = release.is_doubtful || assess(snapshot, device).is_doubtful;
            if query.is_none() && release.is_planned() && is_doubtful {
                release.refuse([Refusal::new(Reason::Inferred)]);
            }
            releases.push(release);
        }
        Ok(Plans {
            releases,
            gaps: self.gaps,
        })
    }
}

pub(super) fn of_snapshot(snapshot: &Snapshot, arguments: &Arguments) -> Result<Plans, Unknown> {
    let targets = if arguments.devices.is_empty() {
        Targets::found(&Check::of(snapshot, true), arguments.goal())
    } else {
        let queries = arguments.words().map(DeviceQuery::new);
        Targets::named(queries, |query| snapshot.find(query))?
    };
    targets.plans(snapshot, arguments.goal())
}

pub(super) struct Planner<'a> {
    pub collector: Collector,
    arguments: &'a Arguments,
}

impl<'a> Planner<'a> {
    pub fn new(arguments: &'a Arguments) -> Result<Self> {
        Ok(Self {
            collector: arguments.node.collector()?,
            arguments,
        })
    }

    pub fn plan(&mut self) -> Result<Plans> {
        let (arguments, collector) = (self.arguments, &mut self.collector);
        let socket = &arguments.socket.socket;
        let targets = if arguments.devices.is_empty() {
            let check = match source::ask_agent(socket, &Request::Check { at_risk: true }) {
                Ok(Answer::Check(check)) => check,
                Ok(other) => return Err(source::refusal(other)),
                Err(problem) => {
                    let history = source::saved_history(&arguments.state, collector);
                    collector.check(true, &source::without_agent(&problem, &history))
                }
            };
            Targets::found(&check, arguments.goal())
        } else {
            let queries = arguments.words().map(collect::query);
            Targets::named(queries, |query| source::find(socket, collector, query))?
        };
        let keys: Vec<_> = targets.devices.iter().map(|&(key, _)| key).collect();
        Ok(targets.plans(&self.snapshot(&keys), arguments.goal())?)
    }

    /// What plans are made from.
    pub fn snapshot(&mut self, keys: &[DeviceKey]) -> Snapshot {
        let goal = self.arguments.goal();
        let is_incomplete = |snapshot: &Snapshot| {
            let devices = keys
                .iter()
                .filter_map(|key| snapshot.census.devices.get(key));
            let mut refusals = devices.flat_map(|it| plan::plan(snapshot, it, goal).refusals);
            refusals.any(|refusal| refusal.reason == Reason::Incomplete)
        };
        let mut snapshot = self.try_snapshot(keys);
        for _ in 1..TRIES {
            if snapshot.gaps.contains(&Gap::AgentSilent) || !is_incomplete(&snapshot) {
                break;
            }
            snapshot = self.try_snapshot(keys);
        }
        snapshot
    }

    fn try_snapshot(&mut self, keys: &[DeviceKey]) -> Snapshot {
        let (arguments, collector) = (self.arguments, &mut self.collector);
        let (request, mut history) = (Request::Mounts(keys.to_vec()), History::default());
        let agents = match protocol::ask(&arguments.socket.socket, &request) {
            Ok(Answer::Snapshot { file }) => snapshot_file::read(&file)
                .map(Some)
                .map_err(|error| format!("cannot read the agent's snapshot: {error}")),
            Err(NoAgent::Absent) => {
                history = source::saved_history(&arguments.state, collector);
                Ok(None)
            }
            Ok(other) => Err(source::refusal(other).to_string()),
            Err(problem) => Err(problem.to_string()),
        };
        if let Ok(Some(agents)) = &agents {
            // Only the agent may still know the namespace of a kubelet that has stopped.
            collector.add_to_node(&agents.census.node.namespaces);
        }
        let background = source::without_agent(&NoAgent::Absent, &history);
        let mut snapshot = collector.snapshot_for_release(keys, &background);
        match agents {
            Ok(Some(agents)) => snapshot.adopt_history(&agents),
            Ok(None) => {}
            // One is there, and what it knows might have refused the plan.
            Err(problem) => {
                note(problem);
                snapshot.gaps.insert(Gap::AgentSilent);
            }
        }
        snapshot
    }

    /// What is left of the devices' holders.
    pub fn snapshot_after(&mut self, keys: &[DeviceKey]) -> Snapshot {
        self.collector.sysfs.refresh();
        let (history, clock) = (History::default(), kernel::clock());
        (self.collector).snapshot(subjects(keys), &history, clock, Detail::Grouped)
    }
}
