//! The walk's step for one block device: its state, and what has it open.

use tracer_model::census::{Device, Health, Target};
use tracer_model::{DeviceKey, DeviceKind, Gap};

use super::health;
use super::walk::{Step, Walk};
use crate::kernel::Address;

impl Walk<'_> {
    pub(super) fn device(&mut self, key: DeviceKey) {
        let sysfs = self.context.sources.sysfs;
        // Before 5.11 the kernel has no `block_device` for one that is not open. A device is not
        // called free merely because that list could not be read, though.
        let bdev = self.context.bdevs.get(&key);
        if bdev.is_none() && !self.context.has_all_bdevs {
            return;
        }
        let Some(info) = bdev.map(|bdev| &bdev.info).or(sysfs.get(key)).cloned() else {
            if self.context.unlisted.contains(&key.number) {
                self.context.kernel.note(Gap::UnlistedDevice);
            }
            return;
        };
        let open_count = bdev.map_or(0, |bdev| bdev.open_count);
        let listed = open_count > 0 && !info.is_detached();
        let partitions = self.context.bdevs.values().filter(|other| {
            other.info.kind == DeviceKind::Partition
                && info.kind != DeviceKind::Partition
                && other.open_count > 0
                && bdev.is_some_and(|bdev| bdev.disk == other.disk)
        });
        let is_asked = self.context.scope.has_faults();
        let is_told = !self.context.is_first_pass;
        let health = if open_count > 0 && is_told || open_count == 0 && is_asked {
            health::of(self.context.sources, &self.context.bdevs, &info, 0)
        } else {
            Health::Usable
        };
        let is_dead_map = info.kind == DeviceKind::Multipath && health.is_sick();
        let dead_paths = is_dead_map
            .then(|| sysfs.below(&info))
            .into_iter()
            .flatten();
        let mut device = Device {
            dead_paths: dead_paths.map(|path| path.sysfs_name.clone()).collect(),
            duplicate_of: (is_asked && open_count == 0 && !health.is_sick())
                .then(|| self.context.duplicate_of(&info))
                .flatten(),
            open_count,
            filesystems: bdev
                .map(|bdev| bdev.filesystems.clone())
                .unwrap_or_default(),
            above: listed
                .then(|| sysfs.above(&info))
                .into_iter()
                .flatten()
                .map(|upper| upper.key)
                .collect(),
            partitions: partitions.map(|partition| partition.info.key).collect(),
            below: if info.kind == DeviceKind::Multipath && is_told {
                sysfs.below(&info).len()
            } else {
                0
            },
            swap_opens: bdev.map_or(0, |bdev| bdev.swap_opens(self.context.kernel)),
            claimed: bdev.is_some_and(|bdev| bdev.holder != Address::NULL),
            health,
            info,
        };
        let may_be_bcaches = device.claimed && device.filesystems.is_empty();
        if let Some(claim) = may_be_bcaches
            .then(|| self.bcache_on(&device.info))
            .flatten()
        {
            // The devices that a cache serves are listed as its holders, and can do without it.
            device.above.clear();
            self.known
                .entry(Target::Device(key))
                .or_default()
                .push(claim);
        }
        if let Some(owner) = device.duplicate_of {
            self.in_passing.insert(owner);
            self.visit_filesystem(owner);
        }
        for upper in device.uppers() {
            self.visit(Step::Device(upper));
        }
        for &filesystem in &device.filesystems {
            self.visit(Step::Filesystem(filesystem));
        }
        self.record(Target::Device(key), false);
        if self.context.census.unexplained_opens(&device) > 0 {
            self.record(Target::Device(key), true);
        }
        let census = &self.context.census;
        if census.unexplained_opens(&device) > 0
            || census.has_counted_references(Target::Device(key))
        {
            let targets = self.targets_of(&device.info);
            self.context
                .census
                .add_references(Target::Device(key), targets);
        }
        self.context.census.devices.insert(key, device);
    }
}
