//! "The node": PID 1's mount namespace, and kubelet's or Nomad's where that differs.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::snapshot::stored::entries;
use crate::{NamespaceInode, ObjectId, Printable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeNamespace {
    pub inode: NamespaceInode,
    pub serial: u64,
    /// Why it counts as the node.
    pub reason: Printable,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    /// PID 1's comes first.
    pub namespaces: Vec<NodeNamespace>,
    /// Its mounts of each filesystem, parents before children.
    #[serde(with = "entries")]
    pub mounts: FxHashMap<ObjectId, Vec<ObjectId>>,
    /// Its mounts by the directory that each shows, parents before children.
    #[serde(with = "entries")]
    pub by_root: FxHashMap<ObjectId, Vec<ObjectId>>,
    /// The peer groups whose mounts and unmounts reach it.
    pub senders: BTreeSet<u32>,
    /// PID 1's root directory.
    pub root: ObjectId,
}

impl Node {
    pub fn has(&self, serial: u64) -> bool {
        self.namespaces
            .iter()
            .any(|namespace| namespace.serial == serial)
    }

    /// Whether a mount or unmount happened on the node too. A CSI plugin makes them in a namespace
    /// of its own, under a peer of the node's mount.
    pub fn receives(&self, namespace: NamespaceInode, parent_group: u32) -> bool {
        self.senders.contains(&parent_group)
            || self.namespaces.iter().any(|own| own.inode == namespace)
    }

    pub fn mounts_of(&self, filesystem: ObjectId) -> &[ObjectId] {
        self.mounts.get(&filesystem).map_or(&[], Vec::as_slice)
    }
}
