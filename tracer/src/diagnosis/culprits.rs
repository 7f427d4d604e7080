//! The holder tree in brief: whom to name in a metric, a log line or a summary.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::report::{Advice, Holder, Kind, Process, Report, Via};
use super::{Cause, Detail, Evidence, advice, tree};
use crate::identity::Workload;
use crate::kernel::{Address, NamespaceInode, Pid};
use crate::text::printable;

/// The end of one chain of holders.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HolderSummary {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount_namespace: Option<NamespaceInode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<Pid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Arc<Workload>>,
    /// The device, where the chain ends in one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
}

impl fmt::Display for HolderSummary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (
            self.command.as_ref().zip(self.pid),
            &self.workload,
            self.mount_namespace,
            &self.device,
        ) {
            (Some((command, pid)), Some(workload), ..) => {
                write!(out, "{workload} ({command}, pid {pid})")
            }
            (Some((command, pid)), ..) => write!(out, "{command} (pid {pid})"),
            (_, _, Some(inode), _) => write!(out, "mount namespace {inode}"),
            (.., Some(device)) => write!(out, "device {device}"),
            _ if self.cause == Some(Cause::NodeMount) => out.write_str("a mount on the node"),
            _ => out.write_str("the kernel"),
        }
    }
}

impl HolderSummary {
    fn with_process(self, process: &Process) -> Self {
        Self {
            pid: Some(process.pid),
            command: Some(process.command.clone()),
            workload: process.workload.clone(),
            ..self
        }
    }
}

/// One for each holder. A namespace's members are one holder, named after the oldest.
pub fn culprits(report: &Report) -> Vec<HolderSummary> {
    match report.attempts.last() {
        Some(attempt) if report.holders.is_empty() => among(&attempt.held_by),
        _ => among(&report.holders),
    }
}

pub(super) fn among(holders: &[Holder]) -> Vec<HolderSummary> {
    let mut found = Vec::new();
    collect(holders, &HolderSummary::default(), &mut found);
    found
}

fn collect(holders: &[Holder], above: &HolderSummary, found: &mut Vec<HolderSummary>) {
    let mut has_member = false;
    for holder in holders {
        // A partition or volume on top only passes the question on, and so does a freeze.
        let telling = above
            .cause
            .filter(|cause| !matches!(cause, Cause::StackedDevice | Cause::Frozen));
        let mut culprit = HolderSummary {
            cause: telling.or(holder.cause).or(above.cause),
            device: None,
            ..above.clone()
        };
        match &holder.kind {
            Kind::Process(process)
                if process.via == Via::Member && std::mem::replace(&mut has_member, true) =>
            {
                continue;
            }
            Kind::Process(process) => culprit = culprit.with_process(process),
            Kind::Namespace(namespace) => {
                culprit.mount_namespace = above.mount_namespace.or(Some(namespace.inode));
            }
            Kind::Device(upper) => culprit.device = Some(upper.device.name.clone()),
            _ => {}
        }
        if !holder.held_by.is_empty() {
            collect(&holder.held_by, &culprit, found);
        } else if !found.contains(&culprit) {
            found.push(culprit);
        }
    }
}

/// A namespace whose copies put volumes at risk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RiskyNamespace {
    pub serial: u64,
    pub culprit: HolderSummary,
    /// Why the node's unmount will not reach it, and how to mend that.
    pub advice: Vec<Advice>,
}

impl Evidence<'_> {
    /// The namespace of `copy`, which is a copy at risk.
    pub fn endangerer(&self, copy: Address) -> Option<RiskyNamespace> {
        let (address, namespace) = self.census.namespace_of(copy)?;
        let task = self.census.first_task_of(address);
        let culprit = HolderSummary {
            mount_namespace: Some(namespace.inode),
            pid: task.map(|task| task.pid),
            command: task.map(|task| printable(&task.command)),
            workload: task.and_then(|task| self.names.of_task(task)),
            ..HolderSummary::default()
        };
        let advice = advice::on_risk(&tree::Builder::new(self, Detail::Grouped).risky_copy(copy));
        Some(RiskyNamespace {
            serial: namespace.serial,
            culprit,
            advice,
        })
    }
}
