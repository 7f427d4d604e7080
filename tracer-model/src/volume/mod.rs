//! A volume: what Kubernetes or Nomad calls a device, going by where it is mounted.
//!
//! A layout is known by the last segments of a path, because kubelet's root and Nomad's data
//! directory can be anywhere, and a holder sees them under a prefix of its own.

mod block;
mod directory;
mod ephemeral;
pub(crate) mod listed;
mod nomad;
mod owner;
mod pod;
mod staging;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::directory::VolumeDirectory;
pub use self::ephemeral::is_ephemeral;
pub use self::owner::owner;
use crate::Printable;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    /// The CSI driver, the in-tree plugin, or Nomad's plugin id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Printable>,
    /// The driver's name for the volume; under Nomad, the volume id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_handle: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistentvolume: Option<Printable>,
}

impl Volume {
    fn is_another_than(&self, other: &Self) -> bool {
        let differ =
            |a: &Option<Printable>, b: &Option<Printable>| a.is_some() && b.is_some() && a != b;
        differ(&self.volume_handle, &other.volume_handle)
            || differ(&self.persistentvolume, &other.persistentvolume)
    }

    /// All that these say, if they are of one volume.
    pub fn common_to<'a>(all: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut all = all.into_iter();
        let first = all.next()?.clone();
        all.try_fold(first, |mut known, next| {
            (!known.is_another_than(next)).then(|| {
                known.merge(next.clone());
                known
            })
        })
    }

    /// Takes what `newer` knows and keeps what it lacks, unless it is another volume altogether.
    pub fn merge(&mut self, newer: Self) {
        if self.is_another_than(&newer) {
            *self = newer;
        } else {
            self.driver = newer.driver.or(self.driver.take());
            self.volume_handle = newer.volume_handle.or(self.volume_handle.take());
            self.persistentvolume = newer.persistentvolume.or(self.persistentvolume.take());
        }
    }

    /// The names that an operator may have at hand, the likeliest first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.persistentvolume.iter().chain(&self.volume_handle);
        names.map(Printable::as_str)
    }

    /// Whether this is its PV name, also as `kubectl get -o name` prints it, or its handle, also as
    /// kubelet's messages and a node's `volumesInUse` have it.
    pub fn answers_to(&self, name: &str) -> bool {
        let unique = name.strip_prefix("kubernetes.io/csi/");
        if let Some((driver, handle)) = unique.and_then(|it| it.split_once('^')) {
            return self.driver.as_deref() == Some(driver)
                && self.volume_handle.as_deref() == Some(handle);
        }
        let bare = ["pv/", "persistentvolume/"]
            .iter()
            .find_map(|kind| name.strip_prefix(kind));
        self.names().any(|own| own == name || Some(own) == bare)
    }

    pub fn has_a_name(&self) -> bool {
        self.names().next().is_some()
    }

    pub fn is_fully_named(&self) -> bool {
        self.driver.is_some() && self.names().count() == 2
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.names().next().unwrap_or("of unknown name"))?;
        let driver = self.driver.as_ref();
        driver.map_or(Ok(()), |driver| write!(f, " ({driver})"))
    }
}

/// Whose directory a mount point is, and so what will become of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumePath {
    /// In kubelet's `plugins` directory, where a volume is mounted once for the node.
    Staging,
    /// Published to a pod, or a subPath of that. kubelet removes the directory after its unmount.
    ///
    /// A subPath of a config map or an emptyDir is one too, and is a bind of the node's own disk.
    Pod,
    /// A bind of a raw block volume's device node.
    Block,
    /// Staged or published by Nomad.
    Nomad,
}

/// What kind of volume directory a mount point is, on the node or inside a holder.
pub fn volume_path(path: &[u8]) -> Option<VolumePath> {
    VolumeDirectory::of(path).map(|directory| directory.kind)
}
