//! The suites of scenarios: each is a test target of `tests/`, and gets a guest for each kernel.

use std::{path::Path, time::Duration};

use anyhow::Result;

use crate::{
    architecture::Architecture,
    guest::{Machine, control_plane, images, kernel::Kernel},
};

pub struct Suite {
    /// The test target, `tests/tests/NAME/main.rs`.
    pub name: &'static str,
    pub machine: Machine,
    pub kernels: &'static [Kernel],
    /// Why `--full` can add no kernel to those.
    pub only_those: Option<&'static str>,
    /// Slow scenarios that do not depend on the kernel, by the start of their names. They run on
    /// one kernel alone, unless they or the suite are asked for by name.
    pub heavy: &'static [&'static str],
    /// About how long one kernel takes under emulation. The longest suites start first.
    pub seconds: u32,
    /// The longest that one scenario may take.
    pub scenario_deadline: Duration,
    /// Runs on the host for each architecture, and may put files in a directory that is laid over the guest's root.
    pub prepare: fn(Architecture, &Path) -> Result<()>,
}

impl Suite {
    pub fn title(&self) -> String {
        format!("the suite {}", self.name)
    }

    /// Why not even `--full` runs it on `kernel`.
    pub fn obstacle(&self, kernel: Kernel) -> Option<&'static str> {
        if self.kernels.contains(&kernel) {
            None
        } else if !kernel.architecture.is_native() && self.machine.image.name != images::BASE.name {
            Some("its guest is made for this machine's architecture alone")
        } else {
            self.only_those
        }
    }

    pub fn kernel_for_heavy(&self) -> Kernel {
        let usual = self.kernels.contains(&USUAL).then_some(USUAL);
        usual.unwrap_or(self.kernels[0])
    }
}

/// The kernel for whatever needs only one.
pub const USUAL: Kernel = Kernel::LINUX_6_1;

const SPAN_OF_VERSIONS: &[Kernel] = &[Kernel::LINUX_5_10, USUAL, Kernel::LINUX_7_3];

const OLDEST_AND_NEWEST: &[Kernel] = &[Kernel::LINUX_5_10, Kernel::LINUX_7_3];

const SEVERAL_KERNELS: Suite = Suite {
    name: "",
    machine: Machine::BASE,
    kernels: SPAN_OF_VERSIONS,
    only_those: None,
    heavy: &[],
    seconds: 60,
    scenario_deadline: Duration::from_mins(3),
    prepare: |_, _| Ok(()),
};

/// For what depends on other programs rather than on the kernel.
const ONE_KERNEL: Suite = Suite {
    kernels: &[USUAL],
    ..SEVERAL_KERNELS
};

const WITH_CONTROL_PLANE: Suite = Suite {
    machine: Machine {
        network: control_plane::start,
        deadline: Duration::from_mins(30),
        ..Machine::NODE
    },
    scenario_deadline: Duration::from_mins(12),
    ..ONE_KERNEL
};

pub const SUITES: &[Suite] = &[
    Suite {
        name: "platforms",
        kernels: Kernel::DEBIAN,
        heavy: &["doctor::a_signal", "layout::", "nested::", "rhel8::"],
        ..SEVERAL_KERNELS
    },
    Suite {
        name: "flush",
        heavy: &[
            "commands::a_flush_that",
            "commands::a_map_that",
            "commands::a_sweep",
            "commands::dmsetup_counts_once",
            "private_copy::why_needs_no_agent",
            "quiet::a_slave_copy",
            "quiet::flushing_nothing",
            "quiet::looking_at_maps",
            "startup::a_probes_own_log",
            "wrappers::",
        ],
        seconds: 90,
        ..SEVERAL_KERNELS
    },
    Suite {
        name: "held",
        heavy: &[
            "copies::no_unmount_is_advised",
            "manners::",
            "sick::an_unmount_that_waits",
            "sick::any_dead_device",
            "stacks::a_disk_that_multipath",
            "stacks::a_partition_passes",
            "stacks::lvms_inner_layers",
        ],
        seconds: 220,
        ..SEVERAL_KERNELS
    },
    Suite {
        name: "busy",
        heavy: &[
            "broken_devices::a_stale_maps_disks",
            "broken_devices::a_storm",
            "broken_devices::a_suspended_map",
            "broken_devices::a_volume_that_is_back",
            "broken_servers::no_name",
            "broken_servers::the_copy",
            "in_the_way::a_covered",
            "in_the_way::a_fuse_daemon",
            "in_the_way::among_many",
            "no_device::a_tmpfs",
            "in_kernel::a_logical_volume",
            "in_the_way::an_orphaned_pod",
            "in_the_way::what_fails_now",
            "no_device::a_workloads_own",
            "no_device::an_nfs_volume",
            "no_device::volumes_that_share",
            "quiet::a_nested_kubelet",
            "quiet::a_siblings_user",
            "quiet::the_copies",
            "targets::a_leak",
            "targets::a_mount_in",
            "targets::a_mount_point_is_found",
            "targets::a_pod",
            "targets::asking",
            "targets::only_history",
        ],
        seconds: 240,
        ..SEVERAL_KERNELS
    },
    Suite {
        name: "watch",
        seconds: 240,
        ..ONE_KERNEL
    },
    Suite {
        name: "risk",
        seconds: 85,
        ..ONE_KERNEL
    },
    Suite {
        name: "release",
        heavy: &[
            "freeing::an_agent_that_saw",
            "freeing::what_else",
            "races::a_helper_that_blocks",
            "refusals::it_is_",
            "refusals::the_filesystem_is_frozen",
        ],
        seconds: 70,
        ..SEVERAL_KERNELS
    },
    Suite {
        name: "elsewhere",
        kernels: OLDEST_AND_NEWEST,
        heavy: &[
            "cannot_tell::",
            "written::a_mount_while",
            "written::a_volume_that",
            "written::whoever",
        ],
        seconds: 120,
        ..SEVERAL_KERNELS
    },
    Suite {
        name: "drain",
        kernels: OLDEST_AND_NEWEST,
        heavy: &[
            "automatic::it_ends",
            "automatic::it_keeps",
            "many::",
            "privileges::a_process",
            "whole_node::",
        ],
        seconds: 230,
        scenario_deadline: Duration::from_mins(8),
        ..SEVERAL_KERNELS
    },
    Suite {
        name: "restart",
        seconds: 200,
        scenario_deadline: Duration::from_mins(8),
        ..ONE_KERNEL
    },
    Suite {
        name: "propagation",
        // The kernel's rule was rewritten between these two.
        kernels: OLDEST_AND_NEWEST,
        heavy: &["unmounts::"],
        seconds: 120,
        scenario_deadline: Duration::from_mins(8),
        ..SEVERAL_KERNELS
    },
    Suite {
        name: "preemption",
        kernels: &[Kernel::LINUX_7_3],
        only_those: Some("older kernels do not preempt a tracepoint's program"),
        seconds: 30,
        ..SEVERAL_KERNELS
    },
    Suite {
        name: "stress",
        machine: Machine {
            memory_mib: 3072,
            ..Machine::BASE
        },
        seconds: 320,
        scenario_deadline: Duration::from_mins(8),
        ..ONE_KERNEL
    },
    Suite {
        name: "install",
        seconds: 40,
        prepare: super::install::with_cargo,
        ..ONE_KERNEL
    },
    Suite {
        name: "snapshot",
        seconds: 40,
        ..ONE_KERNEL
    },
    Suite {
        name: "blind",
        seconds: 130,
        ..ONE_KERNEL
    },
    Suite {
        name: "tools",
        seconds: 230,
        ..ONE_KERNEL
    },
    Suite {
        name: "pools",
        machine: Machine {
            image: &images::POOLS,
            ..Machine::NODE
        },
        seconds: 50,
        ..ONE_KERNEL
    },
    Suite {
        name: "surface",
        seconds: 100,
        ..ONE_KERNEL
    },
    Suite {
        name: "runtimes",
        machine: Machine::NODE,
        seconds: 240,
        prepare: super::packages::for_runtimes,
        scenario_deadline: Duration::from_mins(8),
        ..ONE_KERNEL
    },
    Suite {
        name: "cgroup_v1",
        machine: Machine {
            kernel_arguments: "systemd.unified_cgroup_hierarchy=0",
            ..Machine::NODE
        },
        seconds: 100,
        scenario_deadline: Duration::from_mins(8),
        ..ONE_KERNEL
    },
    Suite {
        name: "shipping",
        seconds: 500,
        prepare: super::packages::for_shipping,
        ..WITH_CONTROL_PLANE
    },
    Suite {
        name: "cluster",
        seconds: 500,
        prepare: super::packages::for_cluster,
        ..WITH_CONTROL_PLANE
    },
];
