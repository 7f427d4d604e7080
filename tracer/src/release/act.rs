//! One unmount, and the line that the log has for it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tracer_model::plan::{Refusal, Step, StepResult};
use tracer_model::{NamespaceInode, Printable, Workload, printable, text};

use super::helper::{Checked, Request};
use super::runner::{Error, Helper};

/// Something that a release did, or failed to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Act {
    pub device: Printable,
    pub message: Printable,
    pub automatic: bool,
    /// The rest is for an act on one copy.
    pub result: Option<StepResult>,
    pub path: Option<Printable>,
    pub namespace: Option<NamespaceInode>,
    pub workload: Option<Arc<Workload>>,
}

impl Act {
    /// `message` is plain words around printable names.
    pub fn on_device(device: &Printable, message: &str) -> Self {
        Self {
            device: device.clone(),
            message: message.parse().unwrap_or_else(|_| printable(message)),
            ..Self::default()
        }
    }
}

/// What came of one step.
pub struct Attempt {
    pub result: StepResult,
    /// Why the copy was left.
    pub refusal: Option<Refusal>,
    /// Why no other step may follow.
    pub error: Option<String>,
}

impl Attempt {
    pub fn unmount(helper: &mut Helper, step: &Step) -> Self {
        Self::of(helper, &Request::Unmount(step.order.clone()), step)
    }

    pub(super) fn of(helper: &mut Helper, request: &Request, step: &Step) -> Self {
        let (result, refusal, error) = match helper.ask::<Checked<StepResult>>(request) {
            Ok(Ok(StepResult::WrongHit)) => {
                let error = "a mount was made on top of the copy at the last moment, and was unmounted in its place";
                (StepResult::WrongHit, None, Some(error.to_owned()))
            }
            Ok(Ok(result)) => (result, None, None),
            Ok(Err((reason, detail))) => {
                let mut refusal = Refusal::of_step(reason, step);
                refusal.summary = format!("{} ({detail})", refusal.summary);
                (StepResult::Failed, Some(refusal), None)
            }
            Err(error @ Error::Late { .. }) => {
                (StepResult::TimedOut, None, Some(error.to_string()))
            }
            Err(error) => (StepResult::Failed, None, Some(error.to_string())),
        };
        Self {
            result,
            refusal,
            error,
        }
    }

    pub fn act(&self, device: &Printable, step: &Step) -> Act {
        let cause = self.refusal.as_ref().map(|refusal| &refusal.summary);
        let cause = cause.or(self.error.as_ref()).map(|it| format!(": {it}"));
        let message = text::release::action(step, self.result) + &cause.unwrap_or_default();
        Act {
            result: Some(self.result),
            path: Some(step.path.clone()),
            namespace: Some(step.namespace),
            workload: step.workload.clone(),
            ..Act::on_device(device, &message)
        }
    }
}
