//! Each reason for which a release is refused, and what to do instead.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Step;
use crate::text::some_of;
use crate::{Gap, NamespaceInode, Printable};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::VariantArray,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    NodeMounted,
    NoPaths,
    PathsUnknown,
    Suspended,
    Frozen,
    NoCopies,
    TooMany,
    Incomplete,
    OwnVolume,
    Busy,
    Propagates,
    Locked,
    Covered,
    MountsBelow,
    NamespaceRoot,
    OverlayLayer,
    Unreachable,
    Changed,
    Declined,
    WrittenElsewhere,
    DiskTimedOut,
    NodeUnmounted,
    Inferred,
    Interrupted,
    Unresponsive,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Refusal {
    pub reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<NamespaceInode>,
    pub summary: String,
    pub instead: &'static str,
    /// Any one of them does what `instead` says.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
}

impl Refusal {
    pub(super) fn incomplete(gaps: &BTreeSet<Gap>) -> Self {
        let mut refusal = Self::new(Reason::Incomplete);
        if !gaps.is_empty() {
            refusal.summary = format!("not all could be seen: {}", some_of(gaps, 3));
        }
        if gaps.contains(&Gap::TooManyUsers) {
            refusal.instead =
                "name fewer volumes at a time: those of one command share a bound on their users";
        }
        if gaps.contains(&Gap::AgentSilent) {
            refusal.instead =
                "try again, or restart the agent: it knows which mounts a workload made for itself";
        }
        if gaps.contains(&Gap::KernelLayout) {
            refusal.instead = "end the holders, as `busymount why` shows, or upgrade busymount";
        }
        refusal
    }

    pub(super) fn older_snapshot() -> Self {
        Self {
            summary: "the snapshot does not say what uses or covers the copies".to_owned(),
            instead: "take a new one, with this version of busymount",
            ..Self::new(Reason::Incomplete)
        }
    }

    /// For a map that queues its I/O, where a path that came back would write over the volume.
    pub(super) fn returned() -> Self {
        Self {
            instead: "the volume seems to be back under another name. If so, stop the old map's queueing as `busymount why` shows, and run the command again",
            ..Self::new(Reason::NoPaths)
        }
    }

    pub fn disk_changed() -> Self {
        Self {
            summary: "the disk no longer shows what it did when the plan was made".to_owned(),
            ..Self::new(Reason::Changed)
        }
    }

    pub fn of_step(reason: Reason, step: &Step) -> Self {
        Self {
            path: Some(step.path.clone()),
            namespace: Some(step.namespace),
            ..Self::new(reason)
        }
    }

    pub fn new(reason: Reason) -> Self {
        let (summary, instead) = reason.words();
        Self {
            reason,
            path: None,
            namespace: None,
            summary: summary.to_owned(),
            instead,
            commands: Vec::new(),
        }
    }
}

impl Reason {
    /// What it means, and what to do instead.
    fn words(self) -> (&'static str, &'static str) {
        const END_IT: &str = "end the namespace's holders, as `busymount why` shows";
        match self {
            Self::NodeMounted => (
                "the node still has the volume mounted",
                "let kubelet or Nomad unmount it. To remove its copies before that, add --at-risk",
            ),
            Self::NoPaths => (
                "the device has no usable path, so the last unmount would hang or lose data",
                "if another node has had the volume, keep this one cut off, and end the holders as `busymount why` shows. Otherwise restore a path first",
            ),
            Self::PathsUnknown => (
                "the state of the map's paths cannot be read",
                "run this as root on the node itself",
            ),
            Self::Suspended => (
                "the device is suspended, so the last unmount would hang",
                "resume it first, with `dmsetup resume`",
            ),
            Self::Frozen => (
                "the filesystem is frozen, and would outlive its mounts",
                "thaw it first, as `busymount why` shows",
            ),
            Self::NoCopies => (
                "no copy of a mount holds the device",
                "see what does, with `busymount why`",
            ),
            Self::TooMany => ("there are more than 4096 copies", END_IT),
            Self::Incomplete => (
                "the node's mounts would not hold still for a complete census",
                "try again",
            ),
            Self::OwnVolume => (
                "it may be the workload's own volume, not a copy that came along with a parent directory",
                "stop the workload, if it no longer needs the volume",
            ),
            Self::Busy => (
                "something has a file or directory open on the copy",
                "find it with `fuser -m` in that namespace, and let it finish",
            ),
            Self::Propagates => (
                "the unmount would propagate to a mount outside the plan",
                END_IT,
            ),
            Self::Locked => (
                "the copy is locked, since its namespace belongs to another user namespace",
                END_IT,
            ),
            Self::Covered => ("another mount covers the copy", END_IT),
            Self::MountsBelow => (
                "another filesystem is mounted below the copy",
                "unmount that in the namespace first, or end the namespace's holders",
            ),
            Self::NamespaceRoot => ("the mount is its namespace's root", END_IT),
            Self::OverlayLayer => (
                "the kernel holds a mount for itself, as for a layer of an overlay",
                "unmount the overlay, as `busymount why` shows",
            ),
            Self::Unreachable => (
                "the mount is in no namespace that can be entered",
                "end what refers to it, as `busymount why` shows",
            ),
            Self::Changed => (
                "the namespace's mounts have changed since the plan was made",
                "run the command again, for a new plan",
            ),
            Self::Declined => (
                "the plan leaves a doubt, and you did not confirm it",
                "settle the doubt that the plan names, and run the command again",
            ),
            Self::WrittenElsewhere => (
                "another node has mounted the volume since this one did, and ending the filesystem here would destroy its data",
                "end no holder, and do not reboot: both write too. Snapshot the volume on the array, and cut this node off from it, which loses what this node has not written. Only then end the holders. To cut it off, unmap it on the array, or power the node off without a shutdown",
            ),
            Self::DiskTimedOut => (
                "the disk did not answer in time, so the last unmount would hang too",
                "check the paths to the storage, and try again. A --timeout below 10s shortens the wait",
            ),
            Self::NodeUnmounted => (
                "the node no longer has the volume mounted, so removing its copies would end the filesystem",
                "run the command without --at-risk, which checks the disk first",
            ),
            Self::Inferred => (
                "it is only inferred that the mount is a copy, and it may be the workload's own",
                "ask the workload's owner whether it uses this disk; if not, release the device by name",
            ),
            Self::Unresponsive => (
                "its server or daemon does not answer, so the last unmount would hang",
                "bring that back, or give it up as `busymount why` shows",
            ),
            Self::Interrupted => (
                "a signal stopped the release",
                "run the command again, for a plan of what is left",
            ),
        }
    }
}
