//! `cargo xtask bench`: runs `tests/src/bin/bench` on the shipped build, in a guest whose clock
//! counts instructions.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;

use crate::{
    cargo::Programs,
    dist,
    guest::{Machine, kernel::Kernel},
    host::{self, step},
};

const PARTS: [&str; 9] = [
    "overhead",
    "idle",
    "tenth",
    "crowded",
    "drain-tenth",
    "drain",
    "descriptors",
    "cycling",
    "lifetimes",
];

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "6.1", value_parser = Kernel::parse)]
    kernel: Kernel,
    /// Only these parts
    #[arg(value_parser = PARTS, default_values = PARTS)]
    parts: Vec<String>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let machine = Machine {
        icount: true,
        memory_mib: 4096,
        deadline: Duration::from_hours(1),
        ..Machine::BASE
    };
    machine.prepare(options.kernel)?;
    let overlay = tempfile::tempdir()?;
    Programs::build(options.kernel.architecture, &[])?.install(overlay.path(), None)?;
    host::copy(
        &dist::build("busymount", options.kernel.architecture)?,
        &overlay.path().join("usr/local/bin/busymount"),
    )?;
    for part in &options.parts {
        step(format_args!(
            "Measuring `{part}` on Linux {}",
            options.kernel
        ));
        let guest = machine.boot(
            options.kernel,
            overlay.path(),
            &format!("bench {part} >/dev/null"),
        )?;
        if guest.finish(|line| println!("{line}"))? != 0 {
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}
