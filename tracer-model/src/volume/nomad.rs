//! Where Nomad stages a CSI volume and publishes it to an allocation. The path says it all.

use super::{Volume, VolumeDirectory, VolumePath};
use crate::workload::name;

pub fn parse(path: &[&[u8]]) -> Option<VolumeDirectory> {
    // Ceph's driver mounts one level further down.
    ending_in_usage(path).or_else(|| ending_in_usage(path.split_last()?.1))
}

fn ending_in_usage(path: &[&[u8]]) -> Option<VolumeDirectory> {
    let (usage, path) = path.split_last()?;
    let attachment = usage.strip_prefix(b"rw-").or(usage.strip_prefix(b"ro-"))?;
    if !attachment.starts_with(b"file-system-") && !attachment.starts_with(b"block-device-") {
        return None;
    }
    // Between `staging` and the volume is its namespace, since Nomad 1.7.
    let ([ref root @ .., b"staging", volume]
    | [ref root @ .., b"staging" | b"per-alloc", _, volume]) = *path
    else {
        return None;
    };
    let driver = match *root {
        // The second is a volume in a namespace that is itself called `staging`.
        [.., b"csi", b"node" | b"monolith", plugin]
        | [.., b"csi", b"node" | b"monolith", plugin, b"staging"] => name(plugin),
        // The plugin itself sees its directory as `/local/csi`.
        _ => None,
    };
    let volume = Volume {
        driver,
        volume_handle: name(volume),
        persistentvolume: None,
    };
    Some(VolumeDirectory::new(VolumePath::Nomad, volume))
}
