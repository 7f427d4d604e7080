//! Which programs make up each probe, and where they attach.
//!
//! Each program in `tracer-ebpf` gives its function's arguments, and links to the kernel's source.

use rustc_hash::FxHashMap;
use strum::{IntoStaticStr, VariantArray};
use tracer_ebpf::hook::HookId;

use super::layout::groups::{Group, Groups};
use super::{Error, Problem};

/// One kind of knowledge, for which all of its hooks must be attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Probe {
    FlushCommand,
    DoUmount,
    CopyMntNs,
    DmRemove,
    Mount,
    Release,
    Device,
    Open,
}

/// A kernel function, and the prototypes that its program was written for, as
/// [`super::btf::Btf::prototypes`] has them. `_` is anything. A program reads arguments and the
/// result by position, so with any other it would read wrong data.
pub(super) type Function = (&'static str, &'static [&'static str]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Tracepoint,
    /// By fentry with the program `NAME`, or else by `NAME_kprobe`.
    Entry,
    /// By fexit with `NAME_N` for N arguments, or else by `NAME_kprobe` and `NAME_kretprobe`.
    Exit,
    /// By a kprobe or kretprobe, since a module may have no BTF.
    InModule,
}

#[derive(Debug)]
pub(super) struct Hook {
    pub id: HookId,
    pub place: Place,
    pub program: &'static str,
    /// It takes the first of these that the kernel has.
    pub functions: &'static [Function],
    /// The hooks that together see the same, for where this one cannot be attached.
    pub substitutes: &'static [Self],
}

const fn hook(
    id: HookId,
    place: Place,
    program: &'static str,
    functions: &'static [Function],
) -> Hook {
    Hook {
        id,
        place,
        program,
        functions,
        substitutes: &[],
    }
}

/// The kernel's function for a system call, which has the caller's registers.
macro_rules! system_call {
    ($name:literal) => {
        (
            cfg_select! {
                target_arch = "aarch64" => concat!("__arm64_sys_", $name),
                _ => concat!("__x64_sys_", $name),
            },
            &["_ -> int"],
        )
    };
}

const SECURITY_UMOUNT: &[Function] = &[("security_sb_umount", &["vfsmount, int -> _"])];

impl Probe {
    /// What goes unseen without it.
    pub fn purpose(self) -> &'static str {
        match self {
            Self::FlushCommand => "failed flushes",
            Self::DoUmount => "unmounts, and who made them",
            Self::CopyMntNs => "new mount namespaces, and who made a copy",
            Self::DmRemove => "removals by programs that call device-mapper themselves",
            Self::Mount => "mounts, trapped mounts and the makers of mount storms",
            Self::Release => "when a filesystem was released",
            Self::Device => "maps that are made again straight after a flush",
            Self::Open => "short-lived holders, and who made a claim in the kernel",
        }
    }

    /// Whether the agent scans the node more often without it, for the changes that it would tell of.
    pub fn is_replaced_by_polling(self) -> bool {
        matches!(
            self,
            Self::DoUmount | Self::CopyMntNs | Self::Mount | Self::Release
        )
    }

    /// What a message says of its absence.
    pub fn cost(self) -> String {
        let polling = ". The agent polls the node instead";
        let polling = if self.is_replaced_by_polling() {
            polling
        } else {
            ""
        };
        format!("Unseen without it: {}{polling}", self.purpose())
    }

    /// The member that it needs and that this kernel's BTF does not have.
    pub(super) fn missing_member(self, groups: &Groups) -> Option<&'static str> {
        match (self, &groups.commands, &groups.mount_contexts) {
            (Self::FlushCommand, &Group::Unreadable(member), _)
            | (Self::Mount, _, &Group::Unreadable(member)) => Some(member),
            _ => None,
        }
    }

    /// The hook that ends a pair comes first, so that no start is left without its end.
    #[rustfmt::skip]
    pub(super) fn hooks(self) -> &'static [Hook] {
        use HookId as Id;
        use Place::{Entry, Exit, InModule, Tracepoint};
        match self {
            Self::FlushCommand => const { &[
                hook(Id::CommandEnded, Tracepoint, "command_ended", &[("sched_process_exit", &[])]),
                hook(Id::CommandStarted, Tracepoint, "command_started", &[("sched_process_exec", &[])]),
            ] },
            Self::DoUmount => const { &[
                Hook {
                    // RHEL 8 has no `path_umount`.
                    substitutes: const { &[
                        hook(Id::UnmountReturned, Exit, "unmount_returned",
                            &[("ksys_umount", &["_, _ -> int"]), system_call!("umount")]),
                        hook(Id::UnmountNoted, Entry, "unmount_noted", SECURITY_UMOUNT),
                    ] },
                    ..hook(Id::UnmountDone, Exit, "unmount_done", &[("path_umount", &["path, _ -> int"])])
                },
                hook(Id::UnmountAsked, Entry, "unmount_asked", SECURITY_UMOUNT),
            ] },
            Self::CopyMntNs => const { &[
                hook(Id::NamespaceCopied, Exit, "namespace_copied",
                    &[("copy_mnt_ns", &["int, mnt_namespace, _, _ -> mnt_namespace"])]),
                hook(Id::NamespacePut, Entry, "namespace_put", &[("put_mnt_ns", &["mnt_namespace -> _"])]),
            ] },
            Self::DmRemove => const { &[
                hook(Id::RemovalDecided, InModule, "removal_decided",
                    &[("dm_lock_for_deletion", &["_, _, _ -> int"])]),
                hook(Id::SweepStarted, InModule, "sweep_started", &[("dm_hash_remove_all", &[])]),
                hook(Id::RemovalAsked, InModule, "removal_asked", &[("dev_remove", &["_, dm_ioctl, _ -> _"])]),
            ] },
            Self::Mount => const { &[
                Hook {
                    substitutes: const { &[
                        hook(Id::Grafted, Exit, "grafted",
                            &[("graft_tree", &["mount, _ -> int", "mount, _, _ -> int"])]),
                        hook(Id::MoveDone, Exit, "move_done", &[system_call!("move_mount")]),
                        hook(Id::MoveAsked, Entry, "move_asked", &[("security_move_mount", &["path, _ -> _"])]),
                    ] },
                    ..hook(Id::Attached, Exit, "attached", &[(
                        "attach_recursive_mnt",
                        &["mount, _ -> int", "mount, _, _ -> int", "mount, _, _, _ -> int"],
                    )])
                },
                hook(Id::TreeGot, Exit, "tree_got", &[("vfs_get_tree", &["fs_context -> int"])]),
            ] },
            Self::Release => const { &[
                hook(Id::Released, Exit, "released", &[("generic_shutdown_super", &["super_block -> _"])]),
            ] },
            Self::Device => const { &[
                hook(Id::DiskGone, Exit, "disk_gone", &[("del_gendisk", &["gendisk -> _"])]),
                hook(Id::DiskAdded, Entry, "disk_added", &[
                    ("__device_add_disk", &["_, gendisk, _, _ -> _"]),
                    ("device_add_disk", &["_, gendisk, _ -> _"]),
                ]),
            ] },
            Self::Open => const { &[
                hook(Id::Closed, Exit, "closed",
                    &[("blkdev_release", &["inode, file -> _"]), ("blkdev_close", &["inode, file -> _"])]),
                hook(Id::Opened, Exit, "opened", &[("blkdev_open", &["inode, file -> int"])]),
                hook(Id::Claimed, Exit, "claimed",
                    &[("bd_prepare_to_claim", &["block_device, _ -> int", "block_device, _, _ -> int"])]),
            ] },
        }
    }

    /// Its hooks and their substitutes.
    pub(super) fn all_hooks(self) -> impl Iterator<Item = &'static Hook> {
        let hooks = self.hooks().iter();
        hooks.flat_map(|hook| hook.substitutes.iter().chain([hook]))
    }
}

/// By name, those of the hooked functions that the kernel's BTF has.
pub(super) type Prototypes = FxHashMap<&'static str, String>;

impl Hook {
    /// The kernel symbol that it prefers.
    pub fn symbol(&self) -> &'static str {
        self.functions[0].0
    }

    /// The first of its functions that the kernel has, and the program for fentry or fexit.
    pub fn choose(&self, prototypes: &Prototypes) -> Result<(&'static str, String), Problem> {
        let mut functions = self.functions.iter();
        let present =
            functions.find_map(|&(name, expected)| Some((name, expected, prototypes.get(name)?)));
        let Some((function, expected, found)) = present else {
            let names: Vec<_> = self.functions.iter().map(|&(name, _)| name).collect();
            return Err(Error::MissingHook(names.join(" or ")).into());
        };
        // A program that reads no argument takes any prototype.
        if !expected.is_empty() && !expected.iter().any(|pattern| fits(pattern, found)) {
            let found = found.clone();
            return Err(Problem::Prototype {
                function,
                found,
                expected,
            });
        }
        let program = match self.place {
            Place::Exit => format!("{}_{}", self.program, types(found).count() - 1),
            _ => self.program.to_owned(),
        };
        Ok((function, program))
    }
}

/// Of the arguments, and then of the result.
fn types(prototype: &str) -> impl Iterator<Item = &str> {
    prototype
        .split([',', ' ', '-', '>'])
        .filter(|word| !word.is_empty())
}

fn fits(pattern: &str, prototype: &str) -> bool {
    let mut pairs = types(pattern).zip(types(prototype));
    types(pattern).count() == types(prototype).count()
        && pairs.all(|(wanted, found)| wanted == "_" || wanted == found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all() -> impl Iterator<Item = &'static Hook> {
        Probe::VARIANTS.iter().copied().flat_map(Probe::all_hooks)
    }

    fn choice(
        id: HookId,
        kernel: &[(&'static str, &str)],
    ) -> Result<(&'static str, String), String> {
        let kernel = kernel.iter().map(|&(name, it)| (name, it.to_owned()));
        let hook = all().find(|hook| hook.id == id).unwrap();
        hook.choose(&kernel.collect())
            .map_err(|problem| problem.to_string())
    }

    #[test]
    fn another_number_or_type_of_arguments_is_a_problem() {
        let done = |prototype| choice(HookId::UnmountDone, &[("path_umount", prototype)]);
        assert_eq!(done("path, int -> int").unwrap().1, "unmount_done_2");
        assert_eq!(
            done("mount, int -> int").unwrap_err(),
            "this kernel's path_umount is (mount, int -> int), and busymount can read it only as \
             (path, _ -> int). Upgrade busymount, or report this kernel's version"
        );
        assert!(done("path, int, int -> int").is_err());
        assert!(done("path, int -> void").is_err());
    }

    #[test]
    fn each_function_of_a_hook_has_its_own_prototype() {
        let short = "device, gendisk, pointer -> int";
        let long = "device, gendisk, pointer, int -> void";
        let added = |kernel| choice(HookId::DiskAdded, kernel).map(|(function, _)| function);
        let both = [("device_add_disk", short), ("__device_add_disk", long)];
        assert_eq!(added(&both).unwrap(), "__device_add_disk");
        assert_eq!(added(&both[..1]).unwrap(), "device_add_disk");
        let wrong = [("device_add_disk", long)];
        assert!(added(&wrong).is_err());
        let problem = added(&[]).unwrap_err();
        assert!(
            problem.contains("no function __device_add_disk or device_add_disk"),
            "{problem}"
        );
    }

    #[test]
    fn each_way_to_attach_a_hook_has_its_program() {
        let object = aya_obj::Object::parse(crate::kernel::probes::OBJECT).unwrap();
        for hook in all() {
            let prototypes = hook.functions.iter().flat_map(|&(function, expected)| {
                expected.iter().map(move |&prototype| (function, prototype))
            });
            let chosen = prototypes.map(|function| choice(hook.id, &[function]).unwrap().1);
            let suffixes = match hook.place {
                Place::Entry => &["_kprobe"][..],
                Place::Exit => &["_kprobe", "_kretprobe"],
                Place::Tracepoint | Place::InModule => &[""],
            };
            let others = suffixes.iter().map(|end| format!("{}{end}", hook.program));
            for program in chosen.chain(others) {
                assert!(object.programs.contains_key(&program), "{program}");
            }
        }
        assert_eq!(all().count(), HookId::COUNT as usize);
    }
}
