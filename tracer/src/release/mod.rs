//! `busymount release`: the only code that changes the node. It refuses whenever it is not sure.

pub mod helper;
mod runner;

use std::time::Duration;

use tracer_model::history::History;
use tracer_model::plan::{Action, Outcome, Reason, Refusal, Release, StepResult, plan};
use tracer_model::{Detail, DeviceKey, Gap, Snapshot, Subject, diagnose, text};

use self::helper::Progress;
use crate::collect::Collector;
use crate::collect::census::Scope;
use crate::kernel;
use crate::kernel::privileges::CapabilitySet;

/// What entering a namespace and unmounting there takes.
pub const CAPABILITIES: CapabilitySet = CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYS_CHROOT);

/// What an agent has said of the device.
pub enum AgentHistory {
    /// None runs. This is from the state file of the last, or else empty.
    NoAgent(Box<History>),
    /// One is there. What it knows might have refused the plan.
    Withheld,
    Given(Box<Snapshot>),
}

/// What a plan is made from: this process's own census, with the agent's history.
pub fn snapshot(collector: &mut Collector, key: DeviceKey, agent: &AgentHistory) -> Snapshot {
    collector.sysfs.refresh();
    let subjects = vec![Subject::Device(key)];
    let census = collector.census(&subjects, Scope::Release);
    let history = match agent {
        AgentHistory::NoAgent(saved) => saved,
        _ => &History::default(),
    };
    let snapshot = Snapshot::new(subjects, census, history, kernel::clock(), Detail::Grouped);
    let mut snapshot = collector.name(snapshot, Detail::Grouped);
    match agent {
        AgentHistory::NoAgent(_) => {}
        AgentHistory::Withheld => snapshot.gaps.extend([Gap::AgentSilent]),
        AgentHistory::Given(agents) => snapshot.adopt_history(agents),
    }
    snapshot
}

/// Carries out a plan that has no refusals. `log` hears of each action as it ends.
pub fn apply(
    release: &mut Release,
    collector: &mut Collector,
    key: DeviceKey,
    agent: &AgentHistory,
    timeout: Duration,
    mut log: impl FnMut(String),
) {
    for action in &mut release.steps {
        action.result = StepResult::NotTried;
    }
    // Time has passed while the plan was shown.
    let now = snapshot(collector, key, agent);
    let now = now
        .census
        .devices
        .get(&key)
        .map(|device| plan(&now, device))
        .unwrap_or_default();
    if !now.does_the_same_as(&release.plan) {
        release.refuse(Reason::Changed);
        release.refusals.extend(now.refusals);
        return;
    }
    let orders: Vec<_> = release.plan.steps.iter().map(|step| &step.order).collect();
    let mut progress = Vec::new();
    let ended = runner::run(&orders, timeout, |news| {
        if let Some(action) = news
            .result()
            .and_then(|(index, result)| Some((release.plan.steps.get(index)?, result)))
        {
            log(text::release::action(action.0, action.1));
        }
        progress.push(news);
    });
    take_in(release, progress, ended);
    if let Some(error) = &release.error {
        log(error.clone());
    }
    collector.sysfs.refresh();
    let after = collector.snapshot(
        vec![Subject::Device(key)],
        &History::default(),
        kernel::clock(),
        Detail::Grouped,
    );
    release.report = diagnose(&after, Subject::Device(key), Detail::Grouped);
    // Only a census without gaps shows that a device has gone.
    let device = after.census.devices.get(&key);
    release.free = device.map_or(after.census.gaps.is_empty(), |device| {
        device.open_count == 0
    });
}

fn take_in(release: &mut Release, progress: Vec<Progress>, ended: Result<(), runner::Error>) {
    let mut under_way = None;
    for news in progress {
        if let Some((action, result)) = news
            .result()
            .and_then(|(index, result)| Some((release.steps.get_mut(index)?, result)))
        {
            action.result = result;
        }
        under_way = None;
        match news {
            Progress::Unmounting(index) => under_way = Some(index),
            Progress::Refused(index, reason, detail) => {
                let step = release.plan.steps.get(index);
                let refusal = Refusal::new(reason);
                let (path, namespace) = (
                    step.map(|step| step.path.clone()),
                    step.map(|step| step.namespace),
                );
                release.refusals.push(Refusal {
                    path,
                    namespace,
                    summary: format!("{} ({detail})", refusal.summary),
                    ..refusal
                });
            }
            Progress::WrongHit(_) => {
                release.error = Some("a mount was made on top of the copy at the last moment, and was unmounted in its place".into());
            }
            Progress::Unmounted(_) | Progress::AlreadyGone(_) => {}
        }
    }
    if let Err(error) = ended {
        if let Some(action) = under_way.and_then(|index| release.steps.get_mut(index)) {
            action.result = if matches!(error, runner::Error::Late { .. }) {
                StepResult::TimedOut
            } else {
                StepResult::Failed
            };
        }
        release.error = Some(error.to_string());
    }
    let has_changed = release
        .steps
        .iter()
        .any(|action| action.result == StepResult::Unmounted);
    release.outcome = if release.steps.iter().all(Action::is_done) {
        Outcome::Released
    } else if release.error.is_none() && !has_changed {
        Outcome::Refused
    } else {
        Outcome::Failed
    };
}

impl Progress {
    fn result(&self) -> Option<(usize, StepResult)> {
        Some(match *self {
            Self::Unmounting(_) => return None,
            Self::Unmounted(index) => (index, StepResult::Unmounted),
            Self::AlreadyGone(index) => (index, StepResult::AlreadyGone),
            Self::WrongHit(index) => (index, StepResult::WrongHit),
            Self::Refused(index, ..) => (index, StepResult::Failed),
        })
    }
}
