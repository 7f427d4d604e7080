//! Where kubelet and a CSI driver bind the device node of a raw block volume.

use super::{Volume, VolumeDirectory, VolumePath};
use crate::workload::name;

const DEVICES: [&[u8]; 4] = [b"plugins", b"kubernetes.io", b"csi", b"volumeDevices"];

pub fn parse(path: &[&[u8]]) -> Option<VolumeDirectory> {
    let start = path
        .windows(4)
        .rposition(|window| window[3] == DEVICES[3] && window == DEVICES)?;
    let (root, rest) = path.split_at(start);
    let ([b"staging", pv] | [b"staging" | b"publish", pv, _] | [pv, b"dev", _]) = rest[4..] else {
        return None;
    };
    let volume = Volume {
        persistentvolume: name(pv),
        ..Volume::default()
    };
    let directory = [&DEVICES[..], &[pv, b"data"]].concat();
    Some(VolumeDirectory::new(VolumePath::Block, volume).with_metadata(root, &directory))
}
