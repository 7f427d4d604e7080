//! The series of what is stuck, at risk or broken.

use std::collections::BTreeSet;

use strum::VariantArray as _;
use tracer_model::diagnosis::HolderSummary;
use tracer_model::{State, Volume, Workload};

use super::holders::chosen;
use super::{Family, Page};
use crate::agent::status::{Devices, FixLabels, HolderLabels, Status, Stuck, StuckFilesystem};

/// The most series of each kind for workloads.
const MAX_WORKLOADS: usize = 256;

const DEVICE: [&str; 2] = ["device", "sysfs_name"];
const FILESYSTEM: [&str; 2] = ["filesystem", "fstype"];
const VOLUME: [&str; 4] = ["driver", "volume_handle", "persistentvolume", "wwid"];
const PLACE: [&str; 2] = ["cause", "mount_namespace"];
const HOLDER: [&str; 8] = [
    "holder_workload",
    "holder_namespace",
    "holder_pod",
    "holder_container",
    "holder_unit",
    "holder_job",
    "holder_task",
    "holder_command",
];

/// Each part returns how many series it has left out.
pub(super) fn add(page: &Page, status: &Status) {
    all_devices(page, &status.devices);
    let omitted = stuck_devices(page, &status.devices)
        + filesystems(page, status)
        + workloads(page, status)
        + status.faults_omitted;
    page.value(
        "busymount_series_omitted",
        "Series of holders, workloads and faults that are left out because there are too many.",
        count(omitted),
    );
}

fn holder_values(labels: &HolderLabels) -> [&str; 8] {
    let HolderLabels {
        workload,
        namespace,
        pod,
        container,
        unit,
        job,
        task,
        command,
    } = labels;
    [
        workload, namespace, pod, container, unit, job, task, command,
    ]
    .map(String::as_str)
}

fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

impl Family<'_> {
    fn set_volume(&self, of: &[&str], volume: Option<&Volume>, wwid: Option<&str>) {
        let volume = volume.cloned().unwrap_or_default();
        let names = [
            volume.driver.as_deref(),
            volume.volume_handle.as_deref(),
            volume.persistentvolume.as_deref(),
            wwid,
        ];
        self.set(&[of, &names.map(Option::unwrap_or_default)], 1);
    }

    /// Takes the labels and the holders of all that is stuck. Returns how many it has left out.
    fn set_holders<'a>(
        &self,
        stuck: impl Iterator<Item = ([&'a str; 2], &'a [HolderSummary])>,
    ) -> usize {
        let (labels, lists): (Vec<_>, Vec<_>) = stuck.unzip();
        let mut omitted = lists.iter().map(|it| it.len()).sum();
        let each = labels.iter().zip(chosen(&lists));
        for (of, holder) in each.flat_map(|(of, all)| all.into_iter().map(move |it| (of, it))) {
            omitted -= 1;
            let cause = holder.cause.map_or("", |cause| cause.into_str());
            let namespace = holder
                .mount_namespace
                .map(|inode| inode.to_string())
                .unwrap_or_default();
            self.set(
                &[of, &[cause, &namespace], &holder_values(&holder.into())],
                1,
            );
        }
        omitted
    }
}

fn device_values(stuck: &Stuck) -> [&str; 2] {
    [&stuck.info.name, &stuck.info.sysfs_name]
}

fn filesystem_values(stuck: &StuckFilesystem) -> [&str; 2] {
    [&stuck.name.filesystem, &stuck.name.fs_type]
}

fn stuck_devices(page: &Page, devices: &Devices) -> usize {
    let gauge = |name, help, more: &[&'static str]| page.gauge(name, help, &[&DEVICE, more]);
    let blocked = gauge(
        "busymount_device_blocked",
        "A removal of the device failed, and it is still held.",
        &[],
    );
    let leaked = gauge(
        "busymount_device_leaked",
        "The node has no mount of the device, and its filesystem lives on.",
        &[],
    );
    let since = gauge(
        "busymount_device_stuck_since_timestamp_seconds",
        "When the device became blocked or leaked.",
        &[],
    );
    let failures = gauge(
        "busymount_device_flush_failures",
        "Removals that have failed while the device has been stuck.",
        &[],
    );
    let parents = gauge(
        "busymount_device_parent_info",
        "The stuck device of the same stack whose alert covers this one.",
        &["parent"],
    );
    let volumes = gauge(
        "busymount_device_volume_info",
        "Which volume a stuck device is.",
        &VOLUME,
    );
    let labels = [&PLACE[..], &HOLDER].concat();
    let holders = gauge(
        "busymount_device_holder_info",
        "A holder of a stuck device.",
        &labels,
    );

    for stuck in &devices.stuck {
        let device = device_values(stuck);
        for (gauge, _) in [(&blocked, stuck.blocked), (&leaked, stuck.leaked)]
            .iter()
            .filter(|(_, applies)| *applies)
        {
            gauge.set(&[&device], 1);
        }
        since.set(&[&device], stuck.since.as_duration().as_secs_f64());
        failures.set(&[&device], stuck.failures);
        if let Some(parent) = &stuck.parent {
            parents.set(&[&device, &[parent]], 1);
        }
        volumes.set_volume(&device, stuck.volume.as_ref(), stuck.info.wwid());
    }
    let stuck = devices.stuck.iter();
    let unlisted: usize = stuck.clone().map(|it| it.omitted_holders).sum();
    unlisted + holders.set_holders(stuck.map(|it| (device_values(it), &*it.holders)))
}

fn all_devices(page: &Page, devices: &Devices) {
    let by_state = page.gauge(
        "busymount_devices",
        "Block devices in each state.",
        &[&["state"]],
    );
    for state in State::VARIANTS {
        by_state.set(
            &[&[state.into_str()]],
            count(devices.by_state.get(state).copied().unwrap_or(0)),
        );
    }
    let help = "The device looks leaked, and a workload may have mounted it for itself.";
    let maybe_leaked = page.gauge("busymount_device_maybe_leaked", help, &[&DEVICE]);
    for info in &devices.maybe_leaked {
        maybe_leaked.set(&[&[&info.name, &info.sysfs_name]], 1);
    }
}

fn filesystems(page: &Page, status: &Status) -> usize {
    let gauge = |name, help, more: &[&'static str]| page.gauge(name, help, &[&FILESYSTEM, more]);
    let blocked = gauge(
        "busymount_filesystem_blocked",
        "The unmount of a volume has failed twice, and something is still in its way.",
        &[],
    );
    let leaked = gauge(
        "busymount_filesystem_leaked",
        "The node has no mount of a volume that is on no block device, and it lives on.",
        &[],
    );
    let since = gauge(
        "busymount_filesystem_stuck_since_timestamp_seconds",
        "When the filesystem became blocked or leaked.",
        &[],
    );
    let failures = gauge(
        "busymount_filesystem_unmount_failures",
        "The failed unmounts of its mounts that are blocked.",
        &[],
    );
    let volumes = gauge(
        "busymount_filesystem_volume_info",
        "Which volume a stuck or broken filesystem is.",
        &VOLUME,
    );
    let labels = [&PLACE[..], &HOLDER].concat();
    let holders = gauge(
        "busymount_filesystem_holder_info",
        "A holder of a stuck filesystem.",
        &labels,
    );
    let waiters = gauge(
        "busymount_filesystem_waiter_info",
        "A pod or allocation that waits for an unmount.",
        &["waiting_namespace", "waiting_pod", "waiting_uid"],
    );
    let mut with_volume = BTreeSet::new();
    for stuck in &status.filesystems.stuck {
        let filesystem = filesystem_values(stuck);
        let state = if stuck.state == State::Blocked {
            &blocked
        } else {
            &leaked
        };
        state.set(&[&filesystem], 1);
        since.set(&[&filesystem], stuck.since.as_duration().as_secs_f64());
        failures.set(&[&filesystem], stuck.failures);
        with_volume.insert(filesystem);
        volumes.set_volume(&filesystem, stuck.volume.as_ref(), stuck.wwid.as_deref());
        for waiting in &stuck.waiting {
            let Workload {
                namespace,
                pod,
                pod_uid,
                job,
                allocation,
                ..
            } = &**waiting;
            let names = [
                namespace.as_deref(),
                pod.as_deref().or(job.as_deref()),
                pod_uid.as_deref().or(allocation.as_deref()),
            ];
            waiters.set(&[&filesystem, &names.map(Option::unwrap_or_default)], 1);
        }
    }
    let help = "A volume or a multipath map is broken, or mounts are piling up on one path.";
    let faults = page.gauge("busymount_fault", help, &[&["fault"], &DEVICE, &FILESYSTEM]);
    for fault in &*status.faults {
        let labels = &fault.labels;
        let filesystem = [labels.filesystem.as_str(), &labels.fs_type];
        faults.set(
            &[
                &[labels.kind.into_str(), &labels.device, &labels.sysfs_name],
                &filesystem,
            ],
            1,
        );
        let is_named = fault.volume.is_some() || fault.wwid.is_some();
        if is_named && !labels.filesystem.is_empty() && with_volume.insert(filesystem) {
            volumes.set_volume(&filesystem, fault.volume.as_ref(), fault.wwid.as_deref());
        }
    }
    let stuck = status.filesystems.stuck.iter();
    let unlisted: usize = stuck.clone().map(|it| it.omitted_holders).sum();
    unlisted + holders.set_holders(stuck.map(|it| (filesystem_values(it), &*it.holders)))
}

fn workloads(page: &Page, status: &Status) -> usize {
    let mut omitted = 0;
    let (devices, filesystems) = (&status.devices, &status.filesystems);
    for (name, help, workloads) in [
        (
            "busymount_workload_devices_at_risk",
            "Volumes of which a workload has a copy that the node's unmount will not reach.",
            &devices.at_risk,
        ),
        (
            "busymount_workload_filesystems_at_risk",
            "The same as for devices, of the volumes that are on none.",
            &filesystems.at_risk,
        ),
    ] {
        let at_risk = page.gauge(name, help, &[&HOLDER]);
        omitted += workloads.len().saturating_sub(MAX_WORKLOADS);
        for (labels, volumes) in workloads.iter().take(MAX_WORKLOADS) {
            at_risk.set(&[&holder_values(labels)], count(*volumes));
        }
    }
    let help = "A container whose mount of the host has the wrong propagation.";
    let labels = [
        "holder_namespace",
        "holder_workload",
        "holder_container",
        "host_path",
    ];
    let gauge = page.gauge("busymount_workload_fix_info", help, &[&labels]);
    let fixes = (devices.stuck.iter().map(|it| &*it.fixes))
        .chain(filesystems.stuck.iter().map(|it| &it.fixes))
        .chain([&devices.fixes, &filesystems.fixes]);
    let mut distinct: Vec<_> = fixes.collect();
    // In a drain, every volume has the same.
    distinct.dedup();
    let fixes: BTreeSet<_> = distinct.into_iter().flatten().collect();
    omitted += fixes.len().saturating_sub(MAX_WORKLOADS);
    for fix in fixes.into_iter().take(MAX_WORKLOADS) {
        let FixLabels {
            namespace,
            workload,
            container,
            host_path,
        } = fix;
        gauge.set(
            &[&[namespace, workload, container, host_path.into_str()]],
            1,
        );
    }
    omitted
}
