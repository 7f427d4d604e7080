//! `busymount release`: the only code that changes the node. It refuses whenever it is not sure.

pub mod helper;
mod runner;
mod text;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

pub use text::{plan_text, result_text};

use self::helper::Progress;
use crate::census::{Census, DeviceInfo, Scope};
use crate::diagnosis::plan::{Plan, Reason, Refusal, Step, Witness};
use crate::diagnosis::{Detail, Report, report};
use crate::inspector::{DeviceQuery, Inspector, Unknown};
use crate::kernel::privileges::CapabilitySet;

/// What entering a namespace and unmounting there takes.
pub const CAPABILITIES: CapabilitySet = CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYS_CHROOT);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Nothing held it.
    Free,
    Planned,
    /// Nothing was changed.
    Refused,
    /// Every planned copy is gone.
    Released,
    /// It stopped part of the way, or hit another mount.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepResult {
    Planned,
    Unmounted,
    /// An earlier step, or somebody else, had removed it.
    AlreadyGone,
    /// Another mount was put on top of it after the check, and was unmounted in its place.
    WrongHit,
    Failed,
    /// The unmount had not returned by the deadline, and may yet finish.
    TimedOut,
    NotTried,
}

#[derive(Debug, Serialize)]
pub struct Action {
    #[serde(flatten)]
    pub step: Step,
    pub result: StepResult,
}

impl Action {
    fn is_done(&self) -> bool {
        matches!(self.result, StepResult::Unmounted | StepResult::AlreadyGone)
    }
}

/// A release, exactly as `--json` prints it.
#[derive(Debug, Serialize)]
pub struct Release {
    schema: u32,
    pub device: report::Device,
    pub outcome: Outcome,
    /// Whether the last unmount writes to the device.
    pub writes: bool,
    pub steps: Vec<Action>,
    pub refusals: Vec<Refusal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether nothing holds the device now.
    pub free: bool,
    /// The device's report after the last change, unless it has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
    #[serde(skip)]
    plan: Plan,
    #[serde(skip)]
    info: Arc<DeviceInfo>,
}

/// The plan, and the device as the same census saw it.
fn plan_from(
    inspector: &Inspector,
    census: &Census,
    info: &DeviceInfo,
    witness: &Witness,
) -> Option<(Plan, report::Device)> {
    let device = census.devices.get(&info.key)?;
    Some((
        inspector.with_evidence(census, |evidence| evidence.plan(device, witness)),
        device.into(),
    ))
}

impl Release {
    pub fn plan(
        inspector: &mut Inspector,
        spelling: &DeviceQuery,
        witness: &Witness,
    ) -> Result<Self, Unknown> {
        inspector.add_to_node(&witness.node);
        let remembered =
            |inspector: &Inspector| inspector.sysfs.by_number(witness.device?).cloned();
        let info = inspector
            .find(spelling)
            .or_else(|unknown| remembered(inspector).ok_or(unknown))?;
        let census = inspector.census(&[info.key], Scope::Release);
        let (plan, device) = plan_from(inspector, &census, &info, witness)
            .ok_or_else(|| Unknown::missed_by(&census, spelling))?;
        let free = device.open_count == 0;
        let outcome = match () {
            () if free => Outcome::Free,
            () if plan.refusals.is_empty() => Outcome::Planned,
            () => Outcome::Refused,
        };
        let result = if outcome == Outcome::Planned {
            StepResult::Planned
        } else {
            StepResult::NotTried
        };
        Ok(Self {
            schema: report::SCHEMA,
            device,
            outcome,
            writes: plan.writes,
            steps: plan
                .steps
                .iter()
                .map(|step| Action {
                    step: step.clone(),
                    result,
                })
                .collect(),
            refusals: plan.refusals.clone(),
            error: None,
            free,
            report: None,
            plan,
            info,
        })
    }

    /// Carries out a plan that has no refusals. `log` hears of each action as it ends.
    pub fn apply(
        &mut self,
        inspector: &mut Inspector,
        witness: &Witness,
        timeout: Duration,
        mut log: impl FnMut(String),
    ) {
        for action in &mut self.steps {
            action.result = StepResult::NotTried;
        }
        // Time has passed while the plan was shown.
        inspector.refresh();
        let census = inspector.census(&[self.info.key], Scope::Release);
        let now = plan_from(inspector, &census, &self.info, witness)
            .map(|(plan, _)| plan)
            .unwrap_or_default();
        if !now.does_the_same_as(&self.plan) {
            self.refusals = [Refusal::new(Reason::Changed)]
                .into_iter()
                .chain(now.refusals)
                .collect();
            self.outcome = Outcome::Refused;
            return;
        }
        let orders: Vec<_> = self.plan.steps.iter().map(|step| &step.order).collect();
        let mut progress = Vec::new();
        let ended = runner::run(&orders, timeout, |news| {
            if let Some(action) = news
                .result()
                .and_then(|(index, result)| Some((self.plan.steps.get(index)?, result)))
            {
                log(text::action(action.0, action.1));
            }
            progress.push(news);
        });
        self.take_in(progress, ended);
        if let Some(error) = &self.error {
            log(error.clone());
        }
        inspector.refresh();
        self.report = inspector
            .examine(&[self.info.key], |_, _| Some(Detail::Grouped))
            .pop()
            .and_then(|finding| finding.report);
        let is_gone = self.info.is_detached() || inspector.sysfs.get(self.info.key).is_none();
        self.free = self
            .report
            .as_ref()
            .map_or(is_gone, |report| report.device.open_count == 0);
    }

    fn take_in(&mut self, progress: Vec<Progress>, ended: Result<(), runner::Error>) {
        let mut under_way = None;
        for news in progress {
            if let Some((action, result)) = news
                .result()
                .and_then(|(index, result)| Some((self.steps.get_mut(index)?, result)))
            {
                action.result = result;
            }
            under_way = None;
            match news {
                Progress::Unmounting(index) => under_way = Some(index),
                Progress::Refused(index, reason, detail) => {
                    let step = self.plan.steps.get(index);
                    let refusal = Refusal::new(reason);
                    let (path, namespace) = (
                        step.map(|step| step.path.clone()),
                        step.map(|step| step.namespace),
                    );
                    self.refusals.push(Refusal {
                        path,
                        namespace,
                        summary: format!("{} ({detail})", refusal.summary),
                        ..refusal
                    });
                }
                Progress::WrongHit(_) => {
                    self.error = Some("a mount was made on top of the copy at the last moment, and was unmounted in its place".into());
                }
                Progress::Unmounted(_) | Progress::AlreadyGone(_) => {}
            }
        }
        if let Err(error) = ended {
            if let Some(action) = under_way.and_then(|index| self.steps.get_mut(index)) {
                action.result = if matches!(error, runner::Error::Late { .. }) {
                    StepResult::TimedOut
                } else {
                    StepResult::Failed
                };
            }
            self.error = Some(error.to_string());
        }
        self.outcome = match () {
            () if self.steps.iter().all(Action::is_done) => Outcome::Released,
            () if self.error.is_none()
                && self
                    .steps
                    .iter()
                    .all(|action| action.result != StepResult::Unmounted) =>
            {
                Outcome::Refused
            }
            () => Outcome::Failed,
        };
    }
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
