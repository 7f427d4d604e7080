//! A release: its plan, and what became of each step.

use serde::Serialize;

use super::{Plan, Reason, Refusal, Step};
use crate::census::Device;
use crate::{Basis, Report, Snapshot, report};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::VariantArray)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::VariantArray)]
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
    pub fn is_done(&self) -> bool {
        matches!(self.result, StepResult::Unmounted | StepResult::AlreadyGone)
    }
}

/// A release, exactly as `--json` prints it.
#[derive(Debug, Serialize)]
pub struct Release {
    schema: u32,
    pub device: report::Device,
    pub outcome: Outcome,
    /// The weakest of its steps'.
    pub basis: Basis,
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
    pub plan: Plan,
}

impl Release {
    /// For a plan that is given up before its first step.
    pub fn refuse(&mut self, reason: Reason) {
        for action in &mut self.steps {
            action.result = StepResult::NotTried;
        }
        self.refusals.push(Refusal::new(reason));
        self.outcome = Outcome::Refused;
    }

    /// Planned or refused, with nothing done yet.
    pub fn new(snapshot: &Snapshot, device: &Device) -> Self {
        let (plan, free) = (super::plan(snapshot, device), device.open_count == 0);
        let (outcome, result) = match (free, plan.refusals.is_empty()) {
            (true, _) => (Outcome::Free, StepResult::NotTried),
            (false, true) => (Outcome::Planned, StepResult::Planned),
            (false, false) => (Outcome::Refused, StepResult::NotTried),
        };
        let action = |step: &Step| Action {
            step: step.clone(),
            result,
        };
        Self {
            schema: report::SCHEMA,
            device: device.into(),
            outcome,
            basis: plan
                .steps
                .iter()
                .map(|step| step.basis)
                .min()
                .unwrap_or(Basis::Proven),
            writes: plan.writes,
            steps: plan.steps.iter().map(action).collect(),
            refusals: plan.refusals.clone(),
            error: None,
            free,
            report: None,
            plan,
        }
    }
}
