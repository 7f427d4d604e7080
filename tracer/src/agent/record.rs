//! What the agent has to say. `sinks::records` writes each as a line of the log.

use std::sync::Arc;

use tracer_model::diagnosis::HolderSummary;
use tracer_model::episode::Episode;
use tracer_model::history::Tool;
use tracer_model::report::Actor;
use tracer_model::state::FaultLabels;
use tracer_model::{Gap, NamespaceInode, Printable, Report, Workload};

use super::status::Fault;
use crate::kernel::ProbeStatus;
use crate::release::Act;

#[derive(Debug)]
#[cfg_attr(
    test,
    derive(strum::IntoStaticStr),
    strum(serialize_all = "snake_case")
)]
pub enum Record {
    /// The first scan of the node is done.
    Ready,
    ProbeMissing(ProbeStatus),
    EventsLost(u64),
    /// Why the state is not being saved.
    StateFailed(Printable),
    /// It is being saved again.
    StateSaved,
    FlushFailed {
        report: Arc<Report>,
        tool: Tool,
        by: Actor,
        episode: Option<Printable>,
        /// Whether the episode has had a failure already, with the same report.
        is_retry: bool,
    },
    /// No census could tell whether a removal failed.
    FlushUnjudged {
        tool: Tool,
        by: Actor,
        gap: Gap,
    },
    Stuck(Box<Episode>, Arc<Report>),
    Resolved(Box<Episode>),
    TrappedMount(Arc<Report>),
    UnmountFailed(Box<UnmountFailed>),
    Fault(Box<Fault>),
    FaultEnded(FaultLabels),
    MountStorm {
        namespace: NamespaceInode,
        mounts: u32,
        limit: u32,
        by: Option<Actor>,
    },
    /// What `busymount release`, or the automatic release, did.
    Release(Box<Act>),
    /// Why the automatic release leaves copies.
    ReleaseSkipped {
        device: Printable,
        namespace: Option<NamespaceInode>,
        reason: &'static str,
        summary: String,
    },
}

#[derive(Debug)]
pub struct UnmountFailed {
    pub device: Option<Printable>,
    pub filesystem: Option<Printable>,
    pub path: Printable,
    pub holders: Vec<HolderSummary>,
    pub mounts_below: Vec<Printable>,
    pub waiting: Option<Arc<Workload>>,
    pub complete: bool,
    pub by: Actor,
}
