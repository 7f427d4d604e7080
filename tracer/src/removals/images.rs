//! Which device a Ceph image is mapped to.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use tracer_model::{DeviceInfo, DeviceKey, DeviceKind, Pid};

use super::intent::Image;
use crate::collect::Collector;
use crate::collect::census::Sysfs;
use crate::collect::identity::Files;

/// Whether it is a whole disk of the driver with this prefix.
pub(super) fn is_disk_of(driver: &str, info: &DeviceInfo) -> bool {
    info.kind == DeviceKind::Disk && info.sysfs_name.starts_with(driver)
}

/// The kernel's own mapping of the image, or the first if there are several, as `rbd` takes it.
/// See <https://github.com/torvalds/linux/blob/v6.12/Documentation/ABI/testing/sysfs-bus-rbd>.
pub(super) fn in_kernel(sysfs: &Sysfs, wanted: &Image) -> Option<Arc<DeviceInfo>> {
    let disks = sysfs.all().filter(|info| is_disk_of("rbd", info));
    let mappings = disks.filter_map(|info| {
        let [pool, namespace, name, snapshot] = ["pool", "pool_ns", "name", "current_snap"]
            .map(|name| sysfs.attribute(info, &format!("device/{name}")))
            .map(|value| value.unwrap_or_default().to_bytes());
        let image = Image {
            pool,
            namespace,
            name,
            snapshot: if snapshot == b"-" { vec![] } else { snapshot },
        };
        Some((rank(wanted, &image)?, &info.sysfs_name, info))
    });
    let first = mappings.min_by_key(|&(rank, name, _)| (rank, name));
    first.map(|(.., info)| info.clone())
}

/// How well a mapped image fits, the best being zero. The default pool is a setting of the
/// cluster's, so where one of the two names no pool, any fits, and the usual default fits best.
fn rank(wanted: &Image, mapped: &Image) -> Option<u8> {
    let rest = |it: &Image| (it.namespace.clone(), it.name.clone(), it.snapshot.clone());
    match (&wanted.pool[..], &mapped.pool[..]) {
        _ if rest(wanted) != rest(mapped) => None,
        (one, other) if one == other => Some(0),
        (b"", b"rbd") | (b"rbd", b"") => Some(1),
        (b"", _) | (_, b"") => Some(2),
        _ => None,
    }
}

/// The images behind NBD devices. Only its daemon's command line names one, and an unmap ends the
/// daemon, so they are read beforehand.
#[derive(Default)]
pub(super) struct NbdImages {
    devices: BTreeMap<DeviceKey, Connection>,
    refreshes: u64,
}

struct Connection {
    /// The daemon that made it. The kernel keeps this while the device is held, and through an
    /// `rbd-nbd attach`.
    pid: Pid,
    image: Image,
    /// The first refresh that did not find that daemon.
    ended: Option<u64>,
}

impl NbdImages {
    pub fn refresh(&mut self, collector: &Collector) {
        let sysfs = &collector.sysfs;
        self.devices.retain(|&key, _| sysfs.get(key).is_some());
        let disks = sysfs.all().filter(|info| is_disk_of("nbd", info));
        let pid_of = |info| sysfs.attribute(info, "pid")?.parse().ok().map(Pid);
        let pids: BTreeMap<_, _> = disks
            .filter_map(|info| Some((info.key, pid_of(info)?)))
            .collect();
        let mut served = BTreeMap::new();
        if !pids.is_empty() {
            let pids = pids.clone();
            served = collector.read_files(move |files| {
                let image = |(key, pid)| Some((key, (pid, served_by(files, pid)?)));
                pids.into_iter().filter_map(image).collect()
            });
        }
        self.update(&pids, served);
    }

    fn update(
        &mut self,
        pids: &BTreeMap<DeviceKey, Pid>,
        served: BTreeMap<DeviceKey, (Pid, Image)>,
    ) {
        self.refreshes += 1;
        self.devices.retain(|key, known| {
            if !served.contains_key(key) {
                known.ended.get_or_insert(self.refreshes);
            }
            pids.get(key).is_none_or(|&pid| pid == known.pid)
        });
        for (key, (pid, image)) in served {
            if !self.devices.contains_key(&key) {
                self.devices
                    .retain(|_, old| old.ended.is_none() || old.image != image);
            }
            let ended = None;
            self.devices.insert(key, Connection { pid, image, ended });
        }
    }

    /// The device that an unmap of the image has last disconnected, or else would have.
    pub fn device_of(&self, wanted: &Image) -> Option<DeviceKey> {
        let fitting = self.devices.iter().filter_map(|(&key, known)| {
            Some((rank(wanted, &known.image)?, Reverse(known.ended), key))
        });
        fitting.min().map(|(.., key)| key)
    }
}

fn served_by(files: &Files, pid: Pid) -> Option<Image> {
    let line = files.read(format!("/proc/{pid}/cmdline"))?;
    let words: Vec<_> = line.split(|&byte| byte == 0).map(Vec::from).collect();
    let (program, words) = words.split_first()?;
    Image::served_by(words).filter(|_| program.ends_with(b"rbd-nbd"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(spec: &str) -> Image {
        Image::parse(spec.as_bytes()).unwrap()
    }

    #[test]
    fn an_image_with_no_pool_is_most_likely_the_default_pools() {
        let ranks = |wanted| {
            ["rbd/i", "p/i", "p/n/i", "p/i@s", "p/j"].map(|it| rank(&image(wanted), &image(it)))
        };
        assert_eq!(ranks("i"), [Some(1), Some(2), None, None, None]);
        assert_eq!(ranks("p/i"), [None, Some(0), None, None, None]);
        assert_eq!(ranks("p/i@s"), [None, None, None, Some(0), None]);
    }

    #[test]
    fn an_image_is_remembered_until_it_or_its_device_is_mapped_anew() {
        let key = |generation| DeviceKey {
            generation,
            ..DeviceKey::default()
        };
        let mut nbd = NbdImages::default();
        // Each is a device, the pid that the kernel has for it, and whether that serves the image.
        let mut device_after = |devices: &[(u64, u32, bool)]| {
            let pids = devices.iter().map(|it| (key(it.0), Pid(it.1))).collect();
            let served = devices.iter().filter(|it| it.2);
            let served = served.map(|it| (key(it.0), (Pid(it.1), image("p/i"))));
            nbd.update(&pids, served.collect());
            nbd.device_of(&image("p/i")).map(|key| key.generation)
        };
        assert_eq!(device_after(&[(1, 10, true), (2, 20, true)]), Some(1));
        assert_eq!(device_after(&[(1, 10, false), (2, 20, true)]), Some(1));
        assert_eq!(device_after(&[(1, 10, false)]), Some(2));
        assert_eq!(device_after(&[(1, 10, false), (3, 30, true)]), Some(3));
        assert_eq!(device_after(&[(1, 10, false), (3, 31, false)]), None);
    }
}
