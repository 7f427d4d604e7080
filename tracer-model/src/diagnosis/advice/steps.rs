//! The smallest steps that free a device or a mount, from the top of its stack down.
//!
//! An unmount is forced only where its server does not answer, and is lazy only where mounts lie
//! below a dead one. Neither is a cure for a holder.

use super::{Remedy, in_kernel};
use crate::census::Failure;
use crate::report::{Advice, Holder, Kernel, Kind, Mount, Report, Upper};
use crate::text::counted;
use crate::{Cause, DeviceInfo, DeviceKind, Printable};

const MAX_STEPS: usize = 12;
const ROOT: &str = "none: this is the node's root filesystem";
/// Where it is only inferred whose mount it is, nobody is to be ended.
fn in_doubt(remedy: &Remedy) -> Vec<Advice> {
    let what = if remedy.device.is_some() {
        "disk"
    } else {
        "mount"
    };
    let ask = format!(
        "ask the workload's owner whether it uses this {what}, and end nothing before that"
    );
    let plan = format!("busymount release {}", remedy.name.shell_word());
    let release = (remedy.releasable).then(|| Advice::now("if it does not, read the plan", [plan]));
    [Advice::now(ask, [])].into_iter().chain(release).collect()
}

pub(super) fn of(report: &Report, remedy: &Remedy) -> Vec<Advice> {
    if remedy.is_doubtful {
        return in_doubt(remedy);
    }
    let mut steps = Steps {
        releasable: remedy.releasable,
        ..Steps::default()
    };
    if remedy.releasable {
        steps.release(std::slice::from_ref(&remedy.name));
        steps.add("(ending the holders works too, but one that starts again copies every volume still mounted here)", []);
    }
    steps.holders(&report.holders, remedy.device);
    steps.finish()
}

#[derive(Default)]
pub(super) struct Steps {
    list: Vec<Advice>,
    releasable: bool,
}

/// Runs `action` with the filesystem mounted at `"$d"`, which reaches one that has no mount.
fn remounted(device: Option<&DeviceInfo>, action: &str) -> Option<String> {
    let node = device?.node().shell_word();
    Some(format!(
        r#"d=$(mktemp -d) && mount {node} "$d" && {action} && umount "$d" && rmdir "$d""#
    ))
}

/// `umount` looks at a path before it unmounts it, which fails or hangs on a broken mount.
fn unmount_command(path: &Printable, failure: Option<Failure>) -> String {
    let path = path.shell_word();
    match failure {
        None => format!("umount {path}"),
        // The mount goes at once. An NFSv4 client then waits for ever to tell its server.
        Some(Failure::Unresponsive(_)) => {
            format!("timeout 10 umount --force --no-canonicalize {path} || ! findmnt -C -M {path}")
        }
        Some(_) => format!("umount --no-canonicalize {path}"),
    }
}

impl Steps {
    pub fn finish(self) -> Vec<Advice> {
        let mut list = self.list;
        if list.len() > MAX_STEPS {
            let rest = counted(list.len() - MAX_STEPS, "more step", "more steps");
            list.truncate(MAX_STEPS);
            list.push(Advice::now(
                format!("then ask again, for at least {rest}"),
                [],
            ));
        }
        list
    }

    pub fn add(&mut self, summary: impl Into<String>, commands: impl IntoIterator<Item = String>) {
        self.push(Advice::now(summary, commands));
    }

    fn push(&mut self, step: Advice) {
        let is_known = |known: &Advice| {
            *known == step || !step.commands.is_empty() && known.commands == step.commands
        };
        if !self.list.iter().any(is_known) {
            self.list.push(step);
        }
    }

    pub fn release(&mut self, names: &[Printable]) {
        let words: Vec<_> = names.iter().map(Printable::shell_word).collect();
        if !words.is_empty() {
            let release = format!("busymount release {}", words.join(" "));
            self.add(
                "read the plan, then unmount just the copies",
                [release.clone(), format!("{release} --apply")],
            );
        }
    }

    /// For one mount, with `holders` in its way.
    pub fn clear_and_unmount(&mut self, holders: &[Holder], mount: &Mount) {
        let Some(path) = mount.path.as_ref().filter(|path| **path != "/") else {
            return self.add(ROOT, []);
        };
        let word = path.shell_word();
        if let Some(other) = &mount.reaches {
            self.add(
                format!("keep the unmounts below it from taking {other} and others along"),
                mount
                    .node_namespace
                    .is_none()
                    .then(|| format!("mount --make-rslave {word}")),
            );
        }
        let is_below = |holder: &Holder| holder.cause == Some(Cause::MountBelow);
        if mount.failure.is_some_and(Failure::stops_look_ups) && holders.iter().any(is_below) {
            let users = holders
                .iter()
                .flat_map(Holder::walk)
                .filter(|it| it.held_by.is_empty() && !is_below(it));
            self.holders(&users.cloned().collect::<Vec<_>>(), None);
            return self.add(
                "no path below it can be looked up, so once nothing uses them, detach it with the mounts below",
                mount.node_namespace.is_none().then(|| format!("umount --lazy --no-canonicalize {word}")),
            );
        }
        self.holders(holders, None);
        // Each of the mounts on one path takes an unmount of its own, so none is left out as known.
        self.list.push(match mount.node_namespace {
            _ if mount.survives_unmount == Some(false) => return,
            Some(inode) => Advice::now(format!("unmount {path} in mount namespace {inode}"), []),
            None if mount.count > 1 => Advice::now(
                format!("unmount the {} mounts at {path}, from the top", mount.count),
                [],
            ),
            None => Advice::now("unmount it", [unmount_command(path, mount.failure)]),
        });
    }

    pub fn holders(&mut self, holders: &[Holder], device: Option<&DeviceInfo>) {
        for holder in holders {
            match &holder.kind {
                Kind::Filesystem(_) => self.filesystem(holder, device),
                Kind::Mount(mount) if holder.cause == Some(Cause::MountBelow) => {
                    self.clear_and_unmount(&holder.held_by, mount);
                }
                Kind::Mount(mount) => self.mount(holder, mount, device),
                Kind::Namespace(namespace) => self.namespace(holder, namespace, device),
                Kind::Process(process) => self.process(process),
                Kind::Device(upper) => {
                    self.holders(&holder.held_by, Some(&upper.info));
                    self.take_down(upper);
                }
                Kind::Swap { path } => self.add("turn off the swap area", [format!("swapoff {}", path.shell_word())]),
                Kind::Kernel(Kernel { user: Some(user), .. }) => self.push(in_kernel::step(user)),
                Kind::Unexplained { after_last_mount: true, .. } => self.add(
                    "see whether busymount check lists a volume whose unmount is stuck, and deal with that one first",
                    [],
                ),
                Kind::Unexplained { references: 1.., .. } => self.add(
                    "look for a system call that waits on it, such as the open of a FIFO; for a client of the node's NFS server that has a file open; or for eCryptfs or cachefiles",
                    [],
                ),
                Kind::Kernel(_) | Kind::Unexplained { .. } => self.add(
                    "look for a user in the kernel: drbdadm status, zpool status, exportfs -v, and with configfs mounted, /sys/kernel/config",
                    [],
                ),
            }
        }
    }

    fn filesystem(&mut self, holder: &Holder, device: Option<&DeviceInfo>) {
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
                remounted(device, r#"fsfreeze --unfreeze "$d""#),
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
                    if found
                        .path
                        .iter()
                        .chain(&found.other_paths)
                        .all(|path| *path != "/")
                    {
                        self.holders(&mount.held_by, device);
                    }
                    self.unmount(found, device.filter(|_| filesystem.fs_type != "overlay"));
                }
                _ => self.holders(std::slice::from_ref(mount), device),
            }
        }
    }

    fn mount(&mut self, holder: &Holder, mount: &Mount, device: Option<&DeviceInfo>) {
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
                        remounted(device, &swapoff),
                    );
                }
                _ => self.holders(std::slice::from_ref(keeper), device),
            }
        }
    }

    fn unmount(&mut self, mount: &Mount, device: Option<&DeviceInfo>) {
        let paths: Vec<_> = mount.path.iter().chain(&mount.other_paths).collect();
        if paths.iter().any(|path| **path == "/") {
            return self.add(ROOT, []);
        }
        // By that path, `umount` would fail, or would take the other filesystem away.
        if let Some(other) = &mount.obstacle {
            return self.add(format!("another filesystem is mounted at {other}, in the way of its unmount: see busymount why {}, then ask again", other.shell_word()), []);
        }
        if let Some(inode) = mount.node_namespace {
            return self.add(
                format!("unmount it in the node's mount namespace {inode}, once nothing uses it"),
                [],
            );
        }
        let commands = match device {
            Some(device) if mount.count > 1 && !device.is_detached() => vec![format!(
                "umount --all-targets {}",
                device.node().shell_word()
            )],
            _ => (paths.iter().rev())
                .map(|path| unmount_command(path, mount.failure))
                .collect(),
        };
        self.add("unmount it on the node, once nothing uses it", commands);
    }

    fn take_down(&mut self, upper: &Upper) {
        let (name, node) = (upper.info.name.shell_word(), upper.info.node().shell_word());
        let command = match (upper.info.kind, upper.info.owning_volume()) {
            (_, Some(volume)) => return self.deactivate(&volume, &node),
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

    /// LVM takes a volume's inner layers down with it, so the step goes where the last of them is.
    /// It needs the group's metadata for that, and device-mapper does not.
    fn deactivate(&mut self, volume: &Printable, layer: &str) {
        let summary =
            format!("deactivate {volume}, or remove its map if LVM cannot read the group");
        let earlier = self.list.iter().position(|known| known.summary == summary);
        let mut command = earlier
            .and_then(|index| self.list.remove(index).commands.pop())
            .unwrap_or_else(|| {
                format!(
                    "lvchange -an -y {} || dmsetup remove --retry",
                    volume.shell_word()
                )
            });
        if command.split(' ').all(|word| word != layer) {
            command.extend([" ", layer]);
        }
        self.list.push(Advice::now(summary, [command]));
    }
}
