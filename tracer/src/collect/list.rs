//! The rows of `list`: the node's volumes and multipath maps.

use std::collections::BTreeSet;

use tracer_model::list::{List, Row};
use tracer_model::{Check, DeviceKind, Others, State, Volume, printable};

use super::census::{DeviceSummary, OtherFilesystem};
use super::{Background, Collector, Extent};

impl Extent {
    pub const OF_LIST: Self = Self {
        at_risk: true,
        others: Others::Shown,
        with_holders: false,
    };
}

impl Collector {
    /// `check` is of [`Extent::OF_LIST`].
    pub fn list(&mut self, check: &Check, background: &Background) -> List {
        let summary = self.full_node_summary();
        self.name_volumes(summary.devices.values());
        let devices = summary
            .devices
            .values()
            .filter(|it| self.is_volume_or_map(it));
        let mut rows: Vec<_> = devices.map(|it| self.row_of_device(it)).collect();
        for filesystem in &summary.others {
            if self.is_volume(filesystem, background.history) {
                rows.extend(self.rows_of_filesystem(filesystem));
            }
        }
        let mut list = List::new(rows, check);
        list.gaps.extend(summary.gaps);
        list
    }

    fn row_of_device(&self, device: &DeviceSummary) -> Row {
        let info = &device.info;
        let paths = (info.kind == DeviceKind::Multipath).then(|| self.sysfs.below(info));
        Row {
            name: info.name.clone(),
            kind: info.kind.into_str().into(),
            state: State::worst([(State::InUse, device.open_count > 0)]),
            volume: self.volume_of(info).cloned(),
            paths: paths.iter().flatten().map(|it| it.name.clone()).collect(),
            mount_points: device.paths().map(printable).collect(),
            faults: BTreeSet::new(),
        }
    }

    /// One for each volume: those that are directories of one export share its filesystem.
    fn rows_of_filesystem(&mut self, filesystem: &OtherFilesystem) -> Vec<Row> {
        let row = |volume| Row {
            name: printable(filesystem.number.to_string()),
            kind: filesystem.fs_type.clone(),
            state: State::InUse,
            volume,
            paths: Vec::new(),
            mount_points: Vec::new(),
            faults: BTreeSet::new(),
        };
        let (mut rows, mut unnamed) = (Vec::<Row>::new(), Vec::new());
        for (path, volume) in self.volumes_on(filesystem, usize::MAX) {
            let Some(volume) = volume else {
                unnamed.push(printable(path));
                continue;
            };
            let same = rows.iter().enumerate().find_map(|(index, it)| {
                Some((index, Volume::common_to([it.volume.as_ref()?, &volume])?))
            });
            let (index, volume) = same.unwrap_or((rows.len(), volume));
            rows.resize_with(rows.len().max(index + 1), || row(None));
            rows[index].volume = Some(volume);
            rows[index].mount_points.push(printable(path));
        }
        rows.resize_with(rows.len().max(1), || row(None));
        if let [only] = &mut rows[..] {
            only.mount_points.append(&mut unnamed);
        }
        rows
    }
}
