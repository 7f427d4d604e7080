//! `cargo xtask guest`: try something out on a real kernel.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use super::{Machine, images, kernel::Kernel};
use crate::{cargo::Programs, host::step};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "6.1", value_parser = Kernel::parse)]
    kernel: Kernel,
    /// The root disk
    #[arg(long, default_value = "base")]
    #[arg(value_parser = PossibleValuesParser::new(images::ALL.iter().map(|image| image.name)))]
    image: String,
    /// Make the guest's clock count instructions, so that timings repeat
    #[arg(long)]
    icount: bool,
    /// Stop the guest after this many seconds
    #[arg(long, default_value_t = 600)]
    deadline: u32,
    /// Leave busymount out, and do not build it
    #[arg(long)]
    no_build: bool,
    /// Run by sh as root, with the checkout at /checkout; its exit code becomes this command's
    script: String,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let image = images::ALL.iter().find(|image| image.name == options.image);
    let machine = Machine {
        image: image.context("no such image")?,
        icount: options.icount,
        deadline: Duration::from_secs(options.deadline.into()),
        ..Machine::NODE
    };
    machine.prepare(options.kernel)?;
    let overlay = tempfile::tempdir()?;
    if !options.no_build {
        Programs::build(options.kernel.architecture, &[])?.install(overlay.path(), None)?;
    }
    step(format_args!("Booting Linux {}", options.kernel));
    let guest = machine.boot(options.kernel, overlay.path(), &options.script)?;
    Ok(guest.finish(|line| println!("{line}"))?.into())
}
