//! `cargo xtask demo`: the main job from start to end, in a guest.

use std::{
    env,
    io::{IsTerminal, stdout},
    process::ExitCode,
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, ensure};

use crate::{
    cargo::Programs,
    guest::{Machine, kernel::Kernel},
    host::step,
};

/// Time to read one chapter before the next begins.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value = "6.1", value_parser = Kernel::parse)]
    kernel: Kernel,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    step("1 of 3: a small Debian guest. It is cached, and takes about 2 minutes the first time");
    Machine::BASE.prepare(options.kernel)?;
    step("2 of 3: busymount");
    let overlay = tempfile::tempdir()?;
    Programs::build(options.kernel.architecture, &[])?.install(overlay.path(), None)?;
    step(format_args!("3 of 3: booting Linux {}", options.kernel));

    // Through a pipe, the guest's programs keep their own colours to themselves.
    let script = "bash -o pipefail -c 'sh /checkout/xtask/guest/demo.sh 2>&1 | cat'";
    let guest = Machine::BASE.boot(options.kernel, overlay.path(), script)?;
    let status = guest.finish(show)?;
    ensure!(status == 0, "the demo did not go as it should");
    Ok(ExitCode::SUCCESS)
}

fn show(line: &str) {
    let watched = stdout().is_terminal();
    let paint = |style: &str, text: &str| {
        if watched && env::var_os("NO_COLOR").is_none() {
            format!("\x1b[{style}m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    };
    if let Some(chapter) = line.strip_prefix("## ") {
        if watched {
            sleep(PAUSE);
        }
        println!("\n{}", paint("1", chapter));
    } else if line.starts_with("$ ") {
        println!("  {}", paint("36", line));
    } else if line.is_empty() {
        println!();
    } else {
        println!("  {line}");
    }
}
