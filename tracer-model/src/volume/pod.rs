//! Where kubelet publishes a volume to a pod, and binds its subPaths.

use super::{Volume, VolumeDirectory, VolumePath};
use crate::workload::name;

const CSI: &[u8] = b"kubernetes.io~csi";

/// The in-tree plugins whose volume is a whole device or share. A local volume may be a mere directory.
const PLUGINS: [&str; 13] = [
    "azure-file",
    "cephfs",
    "glusterfs",
    "nfs",
    "aws-ebs",
    "azure-disk",
    "cinder",
    "fc",
    "gce-pd",
    "iscsi",
    "portworx-volume",
    "rbd",
    "vsphere-volume",
];

pub fn parse(path: &[&[u8]]) -> Option<VolumeDirectory> {
    let place = |persistentvolume, driver| {
        let volume = Volume {
            driver,
            persistentvolume,
            volume_handle: None,
        };
        VolumeDirectory::new(VolumePath::Pod, volume)
    };
    match *path {
        [ref root @ .., b"pods", uid, b"volumes", CSI, pv, b"mount"] => {
            Some(place(name(pv), None).with_metadata(root, &[b"pods", uid, b"volumes", CSI, pv]))
        }
        [
            ref root @ ..,
            b"pods",
            uid,
            b"volume-subpaths",
            volume,
            _container,
            _index,
        ] => {
            // Any kind of volume can have a subPath. Without metadata, only a provisioner's
            // naming shows that this one is a PV.
            let pv = name(volume).filter(|name| name.starts_with("pvc-"));
            Some(place(pv, None).with_metadata(root, &[b"pods", uid, b"volumes", CSI, volume]))
        }
        [.., b"pods", _, b"volumes", plugin, pv] => {
            let (vendor, plugin) = str::from_utf8(plugin).ok()?.split_once('~')?;
            Some(if PLUGINS.contains(&plugin) {
                place(name(pv), name(format!("{vendor}/{plugin}")))
            } else {
                place(None, None)
            })
        }
        _ => None,
    }
}
