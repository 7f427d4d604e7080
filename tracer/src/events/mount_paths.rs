//! The paths that the probes send with some mounts. A volume can be mounted and unmounted between
//! two scans, and nothing else then says where it was, or which volume it is.

use rustc_hash::FxHashMap;
use tracer_model::volume::volume_path;
use tracer_model::{BootTime, Pid, Printable};

use super::{EventReader, Host};
use crate::kernel::event::{Event, EventKind};

const MAX_PATHS: usize = 4096;

/// The path of each thread's mount or unmount under way.
pub(super) type MountPaths = FxHashMap<Pid, MountPath>;

pub(super) struct MountPath {
    /// The device's name in sysfs. The number of a btrfs is not that of its device.
    device: Printable,
    path: Printable,
    time: BootTime,
}

impl<H: Host> EventReader<H> {
    /// A path comes as an event of its own, just before the mount that it is of. Returns it with
    /// that mount, if the node has got a volume by it.
    pub(super) fn follow_path(&mut self, event: &Event) -> Option<MountPath> {
        let thread = event.origin.tid;
        match &event.kind {
            EventKind::Path { device, path } if !path.is_cut() && self.paths.len() < MAX_PATHS => {
                let (device, path, time) = (device.clone(), path.clone(), event.time);
                self.paths.insert(thread, MountPath { device, path, time });
                None
            }
            EventKind::Mounted { mount, .. } if !self.paths.is_empty() => {
                let found = self.paths.remove(&thread);
                let found = found.filter(|_| mount.result == 0 && self.reaches_node(mount))?;
                let past = self.history.filesystems.get_mut(&mount.filesystem)?;
                past.first_path.get_or_insert_with(|| found.path.clone());
                volume_path(&found.path.to_bytes()).map(|_| found)
            }
            EventKind::Unmounted { .. } if !self.paths.is_empty() => {
                self.paths.remove(&thread);
                None
            }
            _ => None,
        }
    }

    /// Call this once history has the later events too: a new device gets the name and the number
    /// of the last that went.
    pub(super) fn name_volumes(&mut self, mounted: Vec<MountPath>) {
        if mounted.is_empty() {
            return;
        }
        self.collector.sysfs.refresh();
        let of_device = |MountPath { device, path, time }| {
            let mut devices = self.collector.sysfs.all();
            let key = devices.find(|info| info.sysfs_name == device)?.key;
            let past = self.history.devices.get(&key.number);
            let is_newer = past.is_some_and(|past| past.added > Some(time));
            (!is_newer).then(|| (key, path.to_bytes()))
        };
        let paths = mounted.into_iter().filter_map(of_device).collect();
        self.collector.learn_volumes_at(paths);
    }
}
