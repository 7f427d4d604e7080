//! Each reason for which a release is refused, and what to do instead.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::text::some_of;
use crate::{Gap, NamespaceInode, Printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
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
}

impl Refusal {
    pub(super) fn incomplete(gaps: &BTreeSet<Gap>) -> Self {
        let mut refusal = Self::new(Reason::Incomplete);
        if !gaps.is_empty() {
            refusal.summary = format!("not all could be seen: {}", some_of(gaps, 3));
        }
        if gaps.contains(&Gap::AgentSilent) {
            refusal.instead =
                "try again, or restart the agent: it knows which mounts a workload made for itself";
        }
        refusal
    }

    pub fn new(reason: Reason) -> Self {
        const END_IT: &str = "end the namespace's holders, as `busymount why` shows";
        let (summary, instead) = match reason {
            Reason::NodeMounted => (
                "the node still has the volume mounted",
                "let kubelet or Nomad unmount it, or unmount it on the node",
            ),
            Reason::NoPaths => (
                "the device has no usable path, so the last unmount would hang or lose data",
                "restore a path first",
            ),
            Reason::PathsUnknown => (
                "the state of the map's paths cannot be read",
                "run this as root on the node itself",
            ),
            Reason::Suspended => (
                "the device is suspended, so the last unmount would hang",
                "resume it first, with `dmsetup resume`",
            ),
            Reason::Frozen => (
                "the filesystem is frozen, and would outlive its mounts",
                "thaw it first, as `busymount why` shows",
            ),
            Reason::NoCopies => (
                "no copy of a mount holds the device",
                "see what does, with `busymount why`",
            ),
            Reason::TooMany => ("there are more than 4096 copies", END_IT),
            Reason::Incomplete => (
                "the node's mounts would not hold still for a complete census",
                "try again",
            ),
            Reason::OwnVolume => (
                "it may be the workload's own volume, not a copy that came along with a parent directory",
                "stop the workload, if it no longer needs the volume",
            ),
            Reason::Busy => (
                "something has a file or directory open on the copy",
                "find it with `fuser -m` in that namespace, and let it finish",
            ),
            Reason::Propagates => (
                "the unmount would propagate to a mount outside the plan",
                END_IT,
            ),
            Reason::Locked => (
                "the copy is locked, since its namespace belongs to another user namespace",
                END_IT,
            ),
            Reason::Covered => ("another mount covers the copy", END_IT),
            Reason::MountsBelow => (
                "another filesystem is mounted below the copy",
                "unmount that in the namespace first, or end the namespace's holders",
            ),
            Reason::NamespaceRoot => ("the mount is its namespace's root", END_IT),
            Reason::OverlayLayer => (
                "the kernel holds a mount for itself, as for a layer of an overlay",
                "unmount the overlay, as `busymount why` shows",
            ),
            Reason::Unreachable => (
                "the mount is in no namespace that can be entered",
                "end what refers to it, as `busymount why` shows",
            ),
            Reason::Changed => (
                "the namespace's mounts have changed since the plan was made",
                "run the command again, for a new plan",
            ),
            Reason::Declined => (
                "the plan rests on an inference, and you did not confirm it",
                "ask the workload's owner whether it uses this disk",
            ),
        };
        Self {
            reason,
            path: None,
            namespace: None,
            summary: summary.to_owned(),
            instead,
        }
    }
}
