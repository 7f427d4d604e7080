//! A release: its plan, and what became of each step.

use serde::{Deserialize, Serialize};

use super::{DiskCheck, Goal, Held, Plan, Reason, Refusal, Step};
use crate::{Basis, Detail, Printable, Report, Snapshot, Subject, diagnose, report};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Nothing held it.
    Free,
    /// No copy will outlive the node's unmount.
    NotAtRisk,
    Planned,
    /// Nothing was changed.
    Refused,
    /// Every planned copy is gone.
    Released,
    /// It stopped part of the way, or hit another mount.
    Failed,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::VariantArray,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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

/// A release of one device or filesystem, exactly as `--json` prints it.
#[derive(Debug, Serialize)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts")]
pub struct Release {
    schema: u32,
    pub subject: report::Subject,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<report::Device>,
    pub outcome: Outcome,
    /// Whether it removes the copies of a volume that the node still has mounted.
    pub at_risk: bool,
    /// The weakest of its steps'.
    pub basis: Basis,
    /// Whether the last unmount writes to the device.
    pub writes: bool,
    pub disk_checks: Vec<DiskCheck>,
    pub steps: Vec<Action>,
    pub refusals: Vec<Refusal>,
    /// The capabilities that this process would need to apply it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_privileges: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether nothing holds the device now.
    pub free: bool,
    /// The device's report after the last change, unless it has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
    #[serde(skip)]
    pub key: Subject,
    /// Whether something other than copies holds the device too.
    #[serde(skip)]
    pub other_holders: bool,
    /// Whether a step outside a volume directory is only inferred to remove a copy.
    #[serde(skip)]
    pub is_doubtful: bool,
    #[serde(skip)]
    pub has_shut_down: bool,
}

impl Release {
    /// Planned or refused, with nothing done yet.
    /// `None` if the snapshot has no such device or filesystem.
    pub fn new(snapshot: &Snapshot, subject: Subject, goal: Goal) -> Option<Self> {
        let held = Held::of(&snapshot.census, subject)?;
        let (plan, free) = (super::plan(snapshot, held, goal), held.is_free());
        let (outcome, result) = match (free, plan.refusals.is_empty(), plan.steps.is_empty()) {
            (true, ..) => (Outcome::Free, StepResult::NotTried),
            (false, true, true) => (Outcome::NotAtRisk, StepResult::NotTried),
            (false, true, false) => (Outcome::Planned, StepResult::Planned),
            (false, false, _) => (Outcome::Refused, StepResult::NotTried),
        };
        let bases = plan.steps.iter().map(|step| step.basis);
        let action = |step| Action { step, result };
        Some(Self {
            schema: report::SCHEMA,
            subject: snapshot.describe(held.subject())?,
            device: held.device().map(Into::into),
            outcome,
            at_risk: goal == Goal::AtRisk,
            basis: bases.min().unwrap_or(Basis::Proven),
            writes: !plan.disk_checks.is_empty(),
            disk_checks: plan.disk_checks,
            steps: plan.steps.into_iter().map(action).collect(),
            refusals: plan.refusals,
            missing_privileges: None,
            error: None,
            free,
            report: None,
            key: held.subject(),
            other_holders: plan.other_holders,
            is_doubtful: plan.is_doubtful,
            has_shut_down: false,
        })
    }

    /// The device's, or the filesystem's `MAJOR:MINOR`.
    pub fn name(&self) -> &Printable {
        self.subject.name()
    }

    pub fn is_planned(&self) -> bool {
        self.outcome == Outcome::Planned
    }

    /// Whether it rests on something that only the operator can know.
    pub fn needs_confirmation(&self) -> bool {
        self.is_planned() && (self.is_doubtful || self.disk_checks.iter().any(DiskCheck::is_open))
    }

    /// For a plan that is given up before its first step.
    pub fn refuse(&mut self, refusals: impl IntoIterator<Item = Refusal>) {
        for refusal in refusals {
            self.refusals.push(refusal);
            self.outcome = Outcome::Refused;
        }
        if self.outcome == Outcome::Refused {
            self.mark(StepResult::Planned, StepResult::NotTried);
        }
    }

    fn mark(&mut self, from: StepResult, to: StepResult) {
        for action in self.steps.iter_mut().filter(|action| action.result == from) {
            action.result = to;
        }
    }

    /// Holds the plan that was shown against a later snapshot. A step may have fallen away since,
    /// and none may have been added.
    pub fn confirm_by(&mut self, snapshot: &Snapshot) {
        let census = &snapshot.census;
        let is_shown = |mount| self.steps.iter().any(|it| it.step.is(census, mount));
        let (goal, now) = match Held::of(census, self.key) {
            Some(held) if self.at_risk => (Goal::AtRisk, snapshot.plan_at_risk(held, is_shown)),
            Some(held) => (Goal::Free, super::plan(snapshot, held, Goal::Free)),
            None => (Goal::Free, Plan::default()),
        };
        let (mut now_steps, mut is_same) = (now.steps, now.refusals.is_empty());
        for action in &mut self.steps {
            let same = |step: &Step| step.is_same_as(&action.step, goal);
            if let Some(index) = now_steps.iter().position(same) {
                // The process by which its namespace is entered may have exited.
                action.step.order = now_steps.swap_remove(index).order;
            } else if action.step.is_gone_in(census) {
                action.result = StepResult::AlreadyGone;
            } else {
                is_same = false;
            }
        }
        if !is_same || !now_steps.is_empty() {
            self.refuse(
                [Refusal::new(Reason::Changed)]
                    .into_iter()
                    .chain(now.refusals),
            );
        }
    }

    /// Says what has come of the steps, by a snapshot that was taken after the last.
    pub fn conclude(&mut self, after: &Snapshot) {
        let census = &after.census;
        self.mark(StepResult::Planned, StepResult::NotTried);
        // A workload that ends meanwhile takes its copies along, and cannot be entered.
        for action in &mut self.steps {
            let is_left = matches!(action.result, StepResult::Failed | StepResult::NotTried);
            if is_left && self.error.is_none() && action.step.is_gone_in(census) {
                action.result = StepResult::AlreadyGone;
            }
        }
        self.outcome = if self.steps.iter().all(Action::is_done) {
            // Its holders have gone by themselves, and the operator must still hear of that one.
            (self.refusals).retain(|refusal| refusal.reason == Reason::WrittenElsewhere);
            Outcome::Released
        } else if self.error.is_none() && self.removed() == 0 && !self.has_shut_down {
            Outcome::Refused
        } else {
            Outcome::Failed
        };
        self.report = diagnose(after, self.key, Detail::Grouped);
        // Only a census without gaps shows that a device has gone.
        self.free = Held::of(census, self.key).map_or(census.gaps.is_empty(), Held::is_free);
    }

    /// How many copies it has unmounted itself.
    pub fn removed(&self) -> usize {
        let results = self.steps.iter().map(|action| action.result);
        results.filter(|&it| it == StepResult::Unmounted).count()
    }
}
