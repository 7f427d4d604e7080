//! The smallest steps that free a device, from the top of its stack down.
//!
//! None of them is lazy or forced, and none ends a daemon that the node needs.

use super::lasting::stop_command;
use crate::report::{Advice, Holder, Kind, Mount, Namespace, Process, Report, Upper, Via};
use crate::text::counted;
use crate::{Cause, DeviceInfo, DeviceKind, Pid, Workload};

const MAX_STEPS: usize = 12;
/// The storage daemons, and those that run the node's workloads, as their processes are named.
const DAEMONS: [&str; 16] = [
    "multipathd",
    "iscsid",
    "iscsiuio",
    "systemd-udevd",
    "udevd",
    "kubelet",
    "kubelite",
    "k3s",
    "k3s-server",
    "k3s-agent",
    "rke2",
    "containerd",
    "crio",
    "dockerd",
    "nomad",
    "cri-dockerd",
];
/// The units of those that are not named after their process.
const DAEMON_UNITS: [&str; 5] = [
    "docker",
    "cri-docker",
    "rke2-server",
    "rke2-agent",
    "snap.microk8s.daemon-kubelite",
];

/// Where it is only inferred whose mount it is, nobody is to be ended.
pub(in crate::diagnosis) fn in_doubt(device: &DeviceInfo, releasable: bool) -> Vec<Advice> {
    let ask = "ask the workload's owner whether it uses this disk, and end nothing before that";
    let plan = format!("busymount release {}", device.name.shell_word());
    let release = releasable.then(|| Advice::now("if it does not, read the plan", [plan]));
    [Advice::now(ask, [])].into_iter().chain(release).collect()
}

/// `releasable` if `busymount release` would remove every mount on the device's stack.
pub(in crate::diagnosis) fn of(
    report: &Report,
    device: &DeviceInfo,
    releasable: bool,
) -> Vec<Advice> {
    let mut steps = Steps {
        list: Vec::new(),
        releasable,
    };
    if releasable {
        let release = format!("busymount release {}", device.name.shell_word());
        steps.add(
            "read the plan, then unmount just the copies",
            [release.clone(), format!("{release} --apply")],
        );
        steps.add("(ending the holders works too, but one that starts again copies every volume still mounted here)", []);
    }
    steps.holders(&report.holders, device);
    let mut list = steps.list;
    if list.len() > MAX_STEPS {
        let rest = counted(list.len() - MAX_STEPS, "more step", "more steps");
        list.truncate(MAX_STEPS);
        list.push(Advice::now(format!("then ask again, for {rest}"), []));
    }
    list
}

struct Steps {
    list: Vec<Advice>,
    releasable: bool,
}

/// Runs `action` with the filesystem mounted at `"$d"`, which reaches one that has no mount.
fn remounted(device: &DeviceInfo, action: &str) -> String {
    let node = device.node().shell_word();
    format!(r#"d=$(mktemp -d) && mount {node} "$d" && {action} && umount "$d" && rmdir "$d""#)
}

impl Steps {
    fn add(&mut self, summary: impl Into<String>, commands: impl IntoIterator<Item = String>) {
        let step = Advice::now(summary, commands);
        let is_known = |known: &Advice| {
            *known == step || !step.commands.is_empty() && known.commands == step.commands
        };
        if !self.list.iter().any(is_known) {
            self.list.push(step);
        }
    }

    fn holders(&mut self, holders: &[Holder], device: &DeviceInfo) {
        for holder in holders {
            match &holder.kind {
                Kind::Filesystem(_) => self.filesystem(holder, device),
                Kind::Mount(mount) => self.mount(holder, mount, device),
                Kind::Namespace(namespace) => self.namespace(holder, namespace, device),
                Kind::Process(process) => self.process(process),
                Kind::Device(upper) => {
                    self.holders(&holder.held_by, &upper.info);
                    self.take_down(upper);
                }
                Kind::Swap { path } => self.add("turn off the swap area", [format!("swapoff {}", path.shell_word())]),
                Kind::Unexplained { after_last_mount: true, .. } => self.add(
                    "see whether busymount check lists a volume whose unmount is stuck, and deal with that one first",
                    [],
                ),
                Kind::Kernel { .. } | Kind::Unexplained { .. } => self.add(
                    "look for a user in the kernel: /sys/kernel/config/target, /sys/kernel/config/nvmet, exportfs -v, drbdadm status, zpool status",
                    [],
                ),
            }
        }
    }

    fn filesystem(&mut self, holder: &Holder, device: &DeviceInfo) {
        let Kind::Filesystem(filesystem) = &holder.kind else {
            return;
        };
        let on_node = holder.held_by.iter().find_map(|holder| match &holder.kind {
            Kind::Mount(mount) if holder.cause == Some(Cause::NodeMount) => mount.path.as_ref(),
            _ => None,
        });
        match (holder.cause, on_node) {
            (Some(Cause::StuckUnmount), _) => {
                return self.add("wait for the unmount to finish", []);
            }
            (Some(Cause::Frozen), Some(path)) => self.add(
                "thaw the filesystem",
                [format!("fsfreeze --unfreeze {}", path.shell_word())],
            ),
            (Some(Cause::Frozen), None) => self.add(
                "mount the filesystem to thaw it",
                [remounted(device, r#"fsfreeze --unfreeze "$d""#)],
            ),
            _ => {}
        }
        if self.releasable {
            return;
        }
        for mount in &holder.held_by {
            match &mount.kind {
                // Whether a copy stays shows once the node has unmounted; until then it does no harm.
                Kind::Mount(found)
                    if filesystem.on_node
                        && mount.cause != Some(Cause::NodeMount)
                        && found.path.is_some() => {}
                Kind::Mount(found) if mount.cause == Some(Cause::NodeMount) => {
                    self.holders(&mount.held_by, device);
                    self.unmount(found, (filesystem.fs_type != "overlay").then_some(device));
                }
                _ => self.holders(std::slice::from_ref(mount), device),
            }
        }
    }

    fn mount(&mut self, holder: &Holder, mount: &Mount, device: &DeviceInfo) {
        // A bind of a namespace's file, on the node.
        if mount.path.is_some() && holder.held_by.is_empty() {
            return self.unmount(mount, None);
        }
        for keeper in &holder.held_by {
            match &keeper.kind {
                Kind::Swap { path } if mount.path.is_none() => {
                    let swapoff = format!(r#"swapoff "$d"{}"#, path.shell_word());
                    self.add(
                        "mount the filesystem to turn off its swap file",
                        [remounted(device, &swapoff)],
                    );
                }
                _ => self.holders(std::slice::from_ref(keeper), device),
            }
        }
    }

    fn unmount(&mut self, mount: &Mount, device: Option<&DeviceInfo>) {
        let paths: Vec<_> = mount.path.iter().chain(&mount.other_paths).collect();
        if paths.iter().any(|path| **path == "/") {
            return self.add("none: this is the node's root filesystem", []);
        }
        // By that path, `umount` would fail, or would take the other filesystem away.
        if let Some(other) = &mount.obstacle {
            return self.add(format!("another filesystem is mounted at {other}, in the way of its unmount: deal with that first, then ask again"), []);
        }
        if let Some(inode) = mount.node_namespace {
            return self.add(
                format!("unmount it in the node's mount namespace {inode}, once nothing uses it"),
                [],
            );
        }
        let commands = match device {
            Some(device) if mount.count > 1 => vec![format!(
                "umount --all-targets {}",
                device.node().shell_word()
            )],
            _ => paths
                .iter()
                .map(|path| format!("umount {}", path.shell_word()))
                .collect(),
        };
        self.add("unmount it on the node, once nothing uses it", commands);
    }

    fn namespace(&mut self, holder: &Holder, namespace: &Namespace, device: &DeviceInfo) {
        let mut members = Vec::new();
        for keeper in &holder.held_by {
            match &keeper.kind {
                Kind::Process(process) if process.via == Via::Member => members.push(process),
                _ => self.holders(std::slice::from_ref(keeper), device),
            }
        }
        let Some(first) = members.first() else { return };
        let workload = first.workload.as_ref().filter(|workload| {
            // Each of the ways to end many processes at once would end the daemon too.
            !namespace.has_daemon
                && !is_daemons_unit(workload)
                && (namespace.is_workloads || workload.container_id.is_some())
        });
        if let Some((workload, stop)) =
            workload.and_then(|workload| Some((workload, stop_command(workload)?)))
        {
            self.add(format!("end {workload}"), [stop]);
        } else if namespace.has_daemon
            && !members
                .iter()
                .any(|member| is_daemon(member.pid, &member.command))
        {
            self.add(format!("mount namespace {} has a daemon that the node needs running (--all lists it): unmount the copy there", namespace.inode), []);
        } else if namespace.has_daemon || members.len() == 1 && holder.omitted == 0 {
            for member in members {
                self.process(member);
            }
        } else if holder.omitted > 0 && first.tid.is_none() {
            self.add(
                "end every process in the namespace",
                [format!(
                    "pkill{} --ns {} --nslist mnt",
                    signal(&members),
                    first.pid
                )],
            );
        } else {
            let pids: Vec<_> = members
                .iter()
                .map(|member| member.pid.to_string())
                .collect();
            self.add(
                "end the namespace's processes",
                [format!("kill{} {}", signal(&members), pids.join(" "))],
            );
        }
    }

    fn process(&mut self, process: &Process) {
        let Process { pid, command, .. } = process;
        let kill = format!("kill{} {pid}", signal(&[process]));
        match process.via {
            Via::Mounting | Via::Unmounting => {
                self.add(format!("wait for {command} (pid {pid})"), []);
            }
            _ if is_daemon(*pid, command) => self.add(
                format!("have {command} (pid {pid}) let go; the node needs it running"),
                [],
            ),
            Via::Member => self.add(format!("end {command}"), [kill]),
            _ => self.add(format!("have {command} let go, or end it"), [kill]),
        }
    }

    fn take_down(&mut self, upper: &Upper) {
        let (name, node) = (upper.info.name.shell_word(), upper.info.node().shell_word());
        let command = match (upper.info.kind, upper.info.owning_volume()) {
            (_, Some(volume)) => {
                // LVM takes a volume's inner layers down with it, so that goes where the last of them is.

                let step = Advice::now(
                    format!("deactivate {volume}"),
                    [format!("lvchange -an -y {}", volume.shell_word())],
                );
                self.list.retain(|known| *known != step);
                return self.list.push(step);
            }
            (DeviceKind::Multipath, _) => format!("multipath -f {node}"),
            (DeviceKind::Crypt, _) => format!("cryptsetup close {name}"),
            (DeviceKind::Lvm | DeviceKind::Dm | DeviceKind::MappedPartition, _) => {
                format!("dmsetup remove --retry {node}")
            }
            (DeviceKind::Raid, _) => format!("mdadm --stop {node}"),
            (DeviceKind::Bcache, _) => format!("echo 1 > /sys/block/{name}/bcache/stop"),
            (DeviceKind::Loop, _) => format!("losetup --detach {node}"),
            (DeviceKind::Partition, _) => return,
            (DeviceKind::Disk, _) => return self.add(format!("take down {}", upper.info.name), []),
        };
        self.add(format!("take down {}", upper.info.name), [command]);
    }
}

/// A container's first process gets no SIGTERM that it has not asked for.
fn signal(processes: &[&Process]) -> &'static str {
    if processes.iter().any(|process| process.is_init) {
        " -KILL"
    } else {
        ""
    }
}

pub(in crate::diagnosis) fn is_daemon(pid: Pid, command: &str) -> bool {
    pid <= Pid(2) || DAEMONS.contains(&command)
}

/// A daemon's child can have a namespace of its own, and is still in the daemon's unit.
fn is_daemons_unit(workload: &Workload) -> bool {
    let service = workload
        .unit
        .as_deref()
        .and_then(|unit| unit.strip_suffix(".service"));
    service.is_some_and(|name| DAEMONS.contains(&name) || DAEMON_UNITS.contains(&name))
}
