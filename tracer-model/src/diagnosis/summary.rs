//! The holder tree in brief: whom to name in a metric, a log line or a summary.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Detail, advice, tree};
use crate::report::{Advice, Holder, Kind, Process, Report, Via};
use crate::{Cause, NamespaceInode, ObjectId, Pid, Printable, Snapshot, Workload};

/// The end of one chain of holders.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HolderSummary {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount_namespace: Option<NamespaceInode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<Pid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Arc<Workload>>,
    /// The device, where the chain ends in one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Printable>,
    /// The part of the kernel, where it ends in one, and what that calls the holder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subsystem: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Printable>,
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
            _ if let Some((subsystem, name)) = self.subsystem.as_ref().zip(self.name.as_ref()) => {
                write!(out, "{subsystem} ({name})")
            }
            (_, _, Some(inode), _) => write!(out, "mount namespace {inode}"),
            (.., Some(device)) => write!(out, "device {device}"),
            _ if self.cause == Some(Cause::NodeMount) => out.write_str("a mount on the node"),
            _ => out.write_str("the kernel"),
        }
    }
}

impl HolderSummary {
    pub(super) fn with_process(self, process: &Process) -> Self {
        Self {
            pid: Some(process.pid),
            command: Some(process.command.clone()),
            workload: process.workload.clone(),
            ..self
        }
    }
}

/// One for each holder. A namespace's members are one holder, named after the oldest.
pub fn summarise(report: &Report) -> Vec<HolderSummary> {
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
    for holder in holders.iter().filter(|holder| !holder.is_daemon()) {
        // A partition or volume on top only passes the question on, and so does a freeze.
        let telling = above
            .cause
            .filter(|cause| !matches!(cause, Cause::StackedDevice | Cause::Frozen));
        let mut summary = HolderSummary {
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
            Kind::Process(process) => summary = summary.with_process(process),
            Kind::Namespace(namespace) => {
                summary.mount_namespace = above.mount_namespace.or(Some(namespace.inode));
            }
            Kind::Kernel(kernel) => {
                summary.subsystem.clone_from(&kernel.subsystem);
                summary.name.clone_from(&kernel.name);
            }
            Kind::Device(upper) => summary.device = Some(upper.device.name.clone()),
            _ => {}
        }
        if !holder.held_by.is_empty() {
            collect(&holder.held_by, &summary, found);
        } else if !found.contains(&summary) {
            found.push(summary);
        }
    }
}

/// The namespace that `mount` is in, named after its first task.
pub fn namespace_holder(snapshot: &Snapshot, mount: ObjectId) -> Option<HolderSummary> {
    let (id, namespace) = snapshot.census.namespace_of(mount)?;
    let task = snapshot.census.first_task_of(id);
    Some(HolderSummary {
        mount_namespace: Some(namespace.inode),
        pid: task.map(|task| task.pid),
        command: task.map(|task| task.command.clone()),
        workload: task.and_then(|task| snapshot.workload_of(task)),
        ..HolderSummary::default()
    })
}

/// A namespace whose copies put volumes at risk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RiskyNamespace {
    pub holder: HolderSummary,
    /// Why the node's unmount will not reach it, and how to fix that.
    pub advice: Vec<Advice>,
}

impl RiskyNamespace {
    /// That of `copy`, which is a copy at risk.
    pub fn of(snapshot: &Snapshot, copy: ObjectId) -> Option<Self> {
        Some(Self {
            holder: namespace_holder(snapshot, copy)?,
            advice: advice::on_risk(
                &tree::Builder::new(snapshot, Detail::Grouped).risky_copy(copy),
            ),
        })
    }
}
