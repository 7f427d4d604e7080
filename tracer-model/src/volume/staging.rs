//! Where kubelet has a volume mounted once for the whole node.

use super::{Volume, VolumeDirectory, VolumePath};
use crate::workload::name;

pub fn parse(path: &[&[u8]]) -> Option<VolumeDirectory> {
    match *path {
        // Ceph's driver mounts one level further down.
        [
            ref root @ ..,
            b"plugins",
            b"kubernetes.io",
            b"csi",
            owner,
            id,
            b"globalmount",
        ]
        | [
            ref root @ ..,
            b"plugins",
            b"kubernetes.io",
            b"csi",
            owner,
            id,
            b"globalmount",
            _,
        ] => {
            let mut volume = Volume::default();
            // Kubernetes 1.24 went from `pv/NAME` to `DRIVER/HASH_OF_HANDLE`.
            match owner {
                b"pv" => volume.persistentvolume = name(id),
                driver => volume.driver = name(driver),
            }
            let directory = &path[root.len()..][..5];
            Some(VolumeDirectory::new(VolumePath::Staging, volume).with_metadata(root, directory))
        }
        [
            ..,
            b"plugins",
            b"kubernetes.io",
            b"local-volume",
            b"mounts",
            pv,
        ] => {
            let volume = Volume {
                driver: name("kubernetes.io/local-volume"),
                persistentvolume: name(pv),
                volume_handle: None,
            };
            Some(VolumeDirectory::new(VolumePath::Staging, volume))
        }
        _ => None,
    }
}

/// Anywhere else in the `plugins` directory: in-tree plugins and some drivers have their own layouts.
pub fn unnamed(path: &[&[u8]]) -> Option<VolumeDirectory> {
    let in_plugins = |window: &[&[u8]]| {
        matches!(
            window,
            [b"plugins", b"kubernetes.io", _, _] | [b"kubelet", b"plugins", _, _]
        )
    };
    path.windows(4)
        .any(in_plugins)
        .then(|| VolumeDirectory::new(VolumePath::Staging, Volume::default()))
}
