//! The suites of scenarios: each is a test target of `tests/`, and gets a guest for each kernel.

use std::{path::Path, time::Duration};

use anyhow::Result;

use crate::{
    dist,
    guest::{Machine, control_plane, kernel::Kernel},
};

pub struct Suite {
    /// The test target, `tests/tests/NAME/main.rs`.
    pub name: &'static str,
    pub machine: Machine,
    pub kernels: &'static [Kernel],
    /// About how long one kernel takes under emulation. The longest suites start first.
    pub seconds: u32,
    /// The longest that one scenario may take.
    pub scenario_deadline: Duration,
    /// Runs once on the host, and may put files in a directory that is laid over the guest's root.
    pub prepare: fn(&Path) -> Result<()>,
}

const EVERY_KERNEL: Suite = Suite {
    name: "",
    machine: Machine::BASE,
    kernels: Kernel::ALL,
    seconds: 60,
    scenario_deadline: Duration::from_mins(3),
    prepare: |_| Ok(()),
};

/// For what depends on other programs rather than on the kernel.
const ONE_KERNEL: Suite = Suite {
    kernels: &[Kernel::Linux6_1],
    ..EVERY_KERNEL
};

pub const SUITES: &[Suite] = &[
    Suite {
        name: "flush",
        seconds: 120,
        ..EVERY_KERNEL
    },
    Suite {
        name: "held",
        seconds: 150,
        ..EVERY_KERNEL
    },
    Suite {
        name: "risk",
        seconds: 100,
        ..EVERY_KERNEL
    },
    Suite {
        name: "release",
        seconds: 80,
        ..EVERY_KERNEL
    },
    Suite {
        name: "propagation",
        // The kernel's rule was rewritten between these two.
        kernels: &[Kernel::Linux5_10, Kernel::Linux7_3],
        seconds: 60,
        scenario_deadline: Duration::from_mins(8),
        ..EVERY_KERNEL
    },
    Suite {
        name: "stress",
        machine: Machine {
            memory_mib: 3072,
            ..Machine::BASE
        },
        seconds: 250,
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
        name: "tools",
        seconds: 120,
        ..ONE_KERNEL
    },
    Suite {
        name: "runtimes",
        machine: Machine::NODE,
        seconds: 200,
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
        machine: Machine {
            network: control_plane::start,
            deadline: Duration::from_mins(30),
            ..Machine::NODE
        },
        seconds: 360,
        scenario_deadline: Duration::from_mins(12),
        prepare: |root| {
            control_plane::prepare()?;
            let binary = root.join("usr/local/bin/busymount");
            dist::package(&binary, &root.join("opt/dist")).map(drop)
        },
        ..ONE_KERNEL
    },
];
