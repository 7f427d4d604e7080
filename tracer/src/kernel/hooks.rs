//! Which programs make up each probe, and where they attach.
//!
//! Each program in `tracer-ebpf` gives its function's arguments, and links to the kernel's source.

use rustc_hash::FxHashMap;
use strum::{IntoStaticStr, VariantArray};

use super::Error;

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

/// A kernel function, and the numbers of arguments that its program was written for. A program
/// reads arguments and the result by position, so with any other number it would read wrong data.
pub(super) type Function = (&'static str, &'static [usize]);

/// Why a hook is not attached.
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error(transparent)]
    Kernel(#[from] Error),

    #[error(
        "this kernel's {function} has {found} arguments, and busymount can read it only with {}. \
         Upgrade busymount, or report this kernel's version",
        expected.iter().map(usize::to_string).collect::<Vec<_>>().join(" or ")
    )]
    Arguments {
        function: &'static str,
        found: usize,
        expected: &'static [usize],
    },
}

pub(super) enum Hook {
    Tracepoint {
        program: &'static str,
        name: &'static str,
    },
    /// The first of the functions that this kernel has.
    Entry {
        program: &'static str,
        functions: &'static [Function],
    },
    /// As `Entry`. A program named `x_` has a variant `x_N` for a function of N arguments.
    Exit {
        program: &'static str,
        functions: &'static [Function],
    },
    Kprobe {
        program: &'static str,
        function: &'static str,
    },
}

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

    /// The hook that ends a pair comes first, so that no start is left without its end.
    pub(super) fn hooks(self) -> &'static [Hook] {
        use Hook::{Entry, Exit, Kprobe, Tracepoint};
        match self {
            Self::FlushCommand => &[
                Tracepoint {
                    program: "command_ended",
                    name: "sched_process_exit",
                },
                Tracepoint {
                    program: "command_started",
                    name: "sched_process_exec",
                },
            ],
            Self::DoUmount => &[
                Exit {
                    program: "unmount_done",
                    functions: &[("path_umount", &[2])],
                },
                Entry {
                    program: "unmount_asked",
                    functions: &[("security_sb_umount", &[2])],
                },
            ],
            Self::CopyMntNs => &[
                Exit {
                    program: "namespace_copied",
                    functions: &[("copy_mnt_ns", &[4])],
                },
                Entry {
                    program: "namespace_put",
                    functions: &[("put_mnt_ns", &[1])],
                },
            ],
            Self::DmRemove => &[
                Kprobe {
                    program: "removal_decided",
                    function: "dm_lock_for_deletion",
                },
                Kprobe {
                    program: "sweep_started",
                    function: "dm_hash_remove_all",
                },
                Kprobe {
                    program: "removal_asked",
                    function: "dev_remove",
                },
            ],
            Self::Mount => &[
                Exit {
                    program: "attached_",
                    functions: &[("attach_recursive_mnt", &[2, 3, 4])],
                },
                Exit {
                    program: "tree_got",
                    functions: &[("vfs_get_tree", &[1])],
                },
            ],
            Self::Release => &[Exit {
                program: "released",
                functions: &[("generic_shutdown_super", &[1])],
            }],
            Self::Device => &[
                Exit {
                    program: "disk_gone",
                    functions: &[("del_gendisk", &[1])],
                },
                Entry {
                    program: "disk_added",
                    functions: &[("__device_add_disk", &[4]), ("device_add_disk", &[3])],
                },
            ],
            Self::Open => &[
                Exit {
                    program: "closed",
                    functions: &[("blkdev_release", &[2]), ("blkdev_close", &[2])],
                },
                Exit {
                    program: "opened",
                    functions: &[("blkdev_open", &[2])],
                },
                Exit {
                    program: "claimed_",
                    functions: &[("bd_prepare_to_claim", &[2, 3])],
                },
            ],
        }
    }
}

impl Hook {
    /// The hooks that together see the same, for where this one cannot be attached.
    pub(super) fn substitutes(&self) -> &'static [Self] {
        match self.symbol() {
            "attach_recursive_mnt" => &[
                Self::Exit {
                    program: "grafted_",
                    functions: &[("graft_tree", &[2, 3])],
                },
                Self::Exit {
                    program: "move_done",
                    functions: &[("__x64_sys_move_mount", &[1])],
                },
                Self::Entry {
                    program: "move_asked",
                    functions: &[("security_move_mount", &[2])],
                },
            ],
            _ => &[],
        }
    }

    /// The name of its program, without the number of a variant.
    pub(super) fn program(&self) -> &'static str {
        match self {
            Self::Tracepoint { program, .. }
            | Self::Entry { program, .. }
            | Self::Exit { program, .. }
            | Self::Kprobe { program, .. } => program,
        }
    }

    /// The kernel functions whose prototypes decide how it attaches.
    pub(super) fn functions(&self) -> &'static [Function] {
        match self {
            Self::Tracepoint { .. } | Self::Kprobe { .. } => &[],
            Self::Entry { functions, .. } | Self::Exit { functions, .. } => functions,
        }
    }
    /// The kernel symbol that it prefers.
    pub(super) fn symbol(&self) -> &'static str {
        match self {
            Self::Tracepoint { name: symbol, .. }
            | Self::Kprobe {
                function: symbol, ..
            } => symbol,
            Self::Entry { functions, .. } | Self::Exit { functions, .. } => functions[0].0,
        }
    }
}

/// The first of `functions` that the kernel has, and the variant of `program` that fits it.
/// `arguments` has the number of arguments of each function in the kernel's BTF.
pub(super) fn choose(
    program: &str,
    functions: &[Function],
    arguments: &FxHashMap<&str, usize>,
) -> Result<(&'static str, String), Problem> {
    let present = functions
        .iter()
        .find_map(|&(function, expected)| Some((function, expected, *arguments.get(function)?)));
    let Some((function, expected, found)) = present else {
        let names: Vec<_> = functions.iter().map(|&(name, _)| name).collect();
        return Err(Error::MissingHook(names.join(" or ")).into());
    };
    if !expected.contains(&found) {
        return Err(Problem::Arguments {
            function,
            found,
            expected,
        });
    }
    let variant = if program.ends_with('_') {
        format!("{program}{found}")
    } else {
        program.to_owned()
    };
    Ok((function, variant))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The program and functions of every fentry and fexit hook.
    fn function_hooks() -> impl Iterator<Item = (&'static str, &'static [Function])> {
        let hooks = Probe::VARIANTS.iter().copied().flat_map(Probe::hooks);
        let hooks = hooks.flat_map(|hook| hook.substitutes().iter().chain([hook]));
        hooks.filter_map(|hook| match *hook {
            Hook::Entry { program, functions } | Hook::Exit { program, functions } => {
                Some((program, functions))
            }
            Hook::Tracepoint { .. } | Hook::Kprobe { .. } => None,
        })
    }

    fn choice(program: &str, kernel: &[(&str, usize)]) -> Result<(&'static str, String), String> {
        let (_, functions) = function_hooks().find(|&(name, _)| name == program).unwrap();
        choose(program, functions, &kernel.iter().copied().collect())
            .map_err(|problem| problem.to_string())
    }

    #[test]
    fn another_number_of_arguments_is_a_problem() {
        assert!(choice("namespace_copied", &[("copy_mnt_ns", 4)]).is_ok());
        assert_eq!(
            choice("namespace_copied", &[("copy_mnt_ns", 5)]).unwrap_err(),
            "this kernel's copy_mnt_ns has 5 arguments, and busymount can read it only with 4. \
             Upgrade busymount, or report this kernel's version"
        );
        let problem = choice("claimed_", &[("bd_prepare_to_claim", 4)]).unwrap_err();
        assert!(problem.contains("only with 2 or 3."), "{problem}");
    }

    #[test]
    fn each_function_of_a_hook_has_its_own_number_of_arguments() {
        let both = [("device_add_disk", 3), ("__device_add_disk", 4)];
        assert_eq!(choice("disk_added", &both).unwrap().0, "__device_add_disk");
        assert_eq!(
            choice("disk_added", &both[..1]).unwrap().0,
            "device_add_disk"
        );
        assert!(choice("disk_added", &[("device_add_disk", 4)]).is_err());
        let problem = choice("disk_added", &[]).unwrap_err();
        assert!(
            problem.contains("no function __device_add_disk or device_add_disk"),
            "{problem}"
        );
    }

    #[test]
    fn each_accepted_number_of_arguments_has_a_program_of_its_own() {
        let object = aya_obj::Object::parse(crate::kernel::probes::OBJECT).unwrap();
        for (program, functions) in function_hooks() {
            for &(function, expected) in functions {
                let mut variants: Vec<_> = (0..=12)
                    .filter_map(|count| choice(program, &[(function, count)]).ok())
                    .map(|(_, variant)| variant)
                    .collect();
                variants.dedup();
                assert_eq!(variants.len(), expected.len(), "{function}");
                for variant in variants {
                    assert!(object.programs.contains_key(&variant), "{variant}");
                }
            }
        }
    }
}
