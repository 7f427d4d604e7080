//! Which devices a release is for, and their plans: from this process's own census, with the
//! agent's history.

use std::collections::BTreeSet;

use anyhow::Result;
use tracer_model::diagnosis::assess;
use tracer_model::history::History;
use tracer_model::plan::{self, Goal, Held, Reason, Refusal, Release};
use tracer_model::{Check, Detail, Gap, Others, Query, Snapshot, Subject, Unknown, snapshot_file};

use super::Arguments;
use crate::agent::protocol::{self, Answer, NoAgent, Request};
use crate::cli::{note, settings_notes, source};
use crate::collect::{self, Collector, NodeSettings};
use crate::kernel;

/// How often it is tried to take a census that is whole, and agrees with the agent's.
const TRIES: usize = 3;

pub(super) struct Plans {
    pub releases: Vec<Release>,
    /// Why `--all` may have missed a device.
    pub gaps: BTreeSet<Gap>,
}

/// The devices and filesystems that were asked for, or found.
#[derive(Default)]
struct Targets {
    /// With what each was called, if it was named.
    subjects: Vec<(Subject, Option<Query>)>,
    gaps: BTreeSet<Gap>,
}

impl Targets {
    /// `find` gives what a query means, and what a release of that is for.
    fn named(
        queries: impl Iterator<Item = Query>,
        mut find: impl FnMut(&Query) -> Result<(Option<Subject>, Vec<Subject>), Unknown>,
    ) -> Result<Self, Unknown> {
        let mut targets = Self::default();
        for query in queries {
            let (meant, held) = find(&query)?;
            // What is only below a directory has not been named.
            let name = Some(query).filter(|_| !matches!(meant, Some(Subject::Directory(_))));
            targets
                .subjects
                .extend(held.into_iter().map(|it| (it, name.clone())));
        }
        Ok(targets)
    }

    fn found(check: &Check, goal: Goal) -> Self {
        let keys = check.devices_for(goal).into_iter();
        Self {
            subjects: keys.map(|key| (Subject::Device(key), None)).collect(),
            gaps: check.gaps().clone(),
        }
    }

    fn plans(mut self, snapshot: &Snapshot, goal: Goal) -> Result<Plans, Unknown> {
        let (census, mut releases) = (&snapshot.census, Vec::<Release>::new());
        let device_of = |subject: Subject| census.devices.get(&subject.device()?);
        // A device's plan is for all that is stacked on it, too.
        let devices = self.subjects.iter().filter_map(|&(it, _)| device_of(it));
        let uppers = devices.flat_map(|device| census.stack(device).into_iter().skip(1));
        let uppers: BTreeSet<_> = uppers
            .map(|upper| Subject::Device(upper.info.key))
            .collect();
        for (key, query) in &self.subjects {
            let Some(mut release) = Release::new(snapshot, *key, goal) else {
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

            // Only a name says that the operator has thought about this very device.
            let is_doubtful = release.is_doubtful
                || device_of(*key).is_some_and(|it| assess(snapshot, it).is_doubtful);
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
    let targets = if arguments.targets.is_empty() {
        Targets::found(&Check::of(snapshot, true), arguments.goal())
    } else {
        let queries = arguments.words().map(Query::new);
        Targets::named(queries, |query| {
            let subject = snapshot.find(query)?;
            Ok((Some(subject), snapshot.held_in(subject, arguments.goal())))
        })?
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
        let targets = if arguments.targets.is_empty() {
            let extent = collect::Extent {
                at_risk: true,
                others: Others::Ignored,
                with_holders: false,
            };
            let check = match source::ask_agent(socket, &Request::Check(extent)) {
                Ok(Answer::Check(check)) => {
                    let own = NodeSettings {
                        exclude: None,
                        ..arguments.node.settings()?
                    };
                    settings_notes::of_agent(socket, own, true);
                    check
                }
                Ok(other) => return Err(other.into_refusal()),
                Err(problem) => {
                    let history = source::saved_history(&arguments.state, collector);
                    collector.check(extent, &source::without_agent(&problem, &history))
                }
            };
            settings_notes::of_own_search(collector);
            let mut targets = Targets::found(&check, arguments.goal());
            // The agent knows nothing of what this command was told to leave alone.
            targets.subjects.retain(|(subject, _)| {
                let info = subject.device().and_then(|key| collector.sysfs.get(key));
                !info.is_some_and(|info| collector.is_excluded(info))
            });
            targets
        } else {
            let queries = arguments.words().map(collect::query);
            Targets::named(queries, |query| {
                source::find_held(socket, collector, query, arguments.goal())
            })?
        };
        let keys: Vec<_> = targets.subjects.iter().map(|&(key, _)| key).collect();
        Ok(targets.plans(&self.snapshot(&keys), arguments.goal())?)
    }

    /// What plans are made from.
    pub fn snapshot(&mut self, keys: &[Subject]) -> Snapshot {
        let goal = self.arguments.goal();
        let is_incomplete = |snapshot: &Snapshot| {
            let all = keys
                .iter()
                .filter_map(|&key| Held::of(&snapshot.census, key));
            let mut refusals = all.flat_map(|it| plan::plan(snapshot, it, goal).refusals);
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

    fn try_snapshot(&mut self, keys: &[Subject]) -> Snapshot {
        let (arguments, collector) = (self.arguments, &mut self.collector);
        let devices = keys.iter().filter_map(|key| key.device()).collect();
        let (request, mut history) = (
            Request::Mounts(devices, collector.filesystem_numbers(keys)),
            History::default(),
        );
        let agents = match protocol::ask(&arguments.socket.socket, &request) {
            Ok(Answer::Snapshot { file }) => snapshot_file::read(&file)
                .map(Some)
                .map_err(|error| format!("cannot read the agent's snapshot: {error}")),
            Err(NoAgent::Absent) if arguments.agent_container.is_none() => {
                history = source::saved_history(&arguments.state, collector);
                Ok(None)
            }
            Ok(other) => Err(other.into_refusal().to_string()),
            Err(problem) => Err(problem.to_string()),
        };
        if let Ok(Some(agents)) = &agents {
            // Only the agent may still know the namespace of a kubelet that has stopped.
            collector.add_to_node(&agents.census.node.namespaces);
        }
        let background = source::without_agent(&NoAgent::Absent, &history);
        let mut snapshot = collector.snapshot_for_release(keys.to_vec(), &background);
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
    pub fn snapshot_after(&mut self, keys: &[Subject]) -> Snapshot {
        self.collector.sysfs.refresh();
        let (history, clock) = (History::default(), kernel::clock());
        (self.collector).snapshot(keys.to_vec(), &history, clock, Detail::Grouped)
    }
}
