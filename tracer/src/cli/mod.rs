//! The command line: one file for each subcommand.

mod check;
mod check_disk;
mod doctor;
mod flags;
mod history;
mod history_target;
mod list;
mod manual;
mod release;
mod run;
mod settings_notes;
mod snapshot;
mod source;
mod terminal;
mod trace;
mod typed_settings;
mod variables;
mod why;

use std::io::{self, Write as _};

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{CommandFactory, FromArgMatches, Parser};

use self::typed_settings::TypedSettings;
use crate::sinks::log;

const EXAMPLES: &str = "Examples:
  busymount why mpatha          who holds a device, and what to do
  busymount why /mnt/data       what stops an unmount
  busymount check --at-risk     before a drain: which workloads can block it
  busymount release mpatha      the plan for removing left-behind copies
  busymount release --at-risk   the plan for removing those that can block a drain";

#[derive(Parser)]
#[command(name = "busymount", version, about, after_help = EXAMPLES)]
enum Command {
    /// Watch the node for failed flushes and leaked mounts, and export them to Prometheus
    Run(run::Arguments),
    /// Say who holds a device, a mount or a file, why, and what to do
    #[command(after_help = "Exit code: 0 free, 1 held (or for what is no device, broken), 2 error")]
    Why(why::Arguments),
    /// Sum up the devices that are blocked or leaked; with --all, all that is wrong
    #[command(after_help = "Exit code: 0 none, 1 some, 2 error or cannot tell")]
    Check(check::Arguments),
    /// List the volumes and multipath maps, each with its state and its faults
    #[command(after_help = "Exit code: 0 listed, 2 error or not all could be seen")]
    List(list::Arguments),
    /// Save what `why`, `check` and `release` rest on, to be read anywhere with their --from
    #[command(after_help = "Example: busymount snapshot > node.json")]
    Snapshot(snapshot::Arguments),
    /// Show mounts, unmounts, namespace copies and removals as they happen
    Trace(trace::Arguments),
    /// List the agent's recent episodes of stuck devices and filesystems, also those that have gone
    History(history::Arguments),
    /// Read a device's disk, and say whether another node has mounted it since this one did
    #[command(after_help = "Exit code: 0 no sign of that, 1 it has, 2 error or cannot tell")]
    CheckDisk(check_disk::Arguments),
    /// Unmount the left-behind copies of devices and filesystems, and nothing else
    #[command(after_help = "Exit code: 0 done or possible, 1 refused, 2 error")]
    Release(release::Arguments),
    /// Check what busymount needs of this node, and say how to fix what is missing
    #[command(after_help = "Exit code: 0 fine, 1 degraded, 2 unusable")]
    Doctor(doctor::Arguments),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(hide = true)]
    Manual(manual::Arguments),
    #[command(hide = true, name = crate::release::helper::SUBCOMMAND)]
    ReleaseHelper,
    /// Do nothing until a signal comes: the image has no `sleep` to keep a release's pod up
    #[command(hide = true)]
    Pause,
}

pub fn main() -> ExitCode {
    // SAFETY: no thread has been started yet.
    unsafe { variables::tidy() };
    crate::heap::share();
    crate::heap::refuse_huge_pages();
    let mut program = Command::command();
    let matches = program.get_matches_mut();
    let typed = TypedSettings::new(&program, &matches);
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    drop((program, matches));
    let outcome = match command {
        Command::Run(arguments) => Ok(run::main(arguments)),
        Command::Why(arguments) => why::main(&arguments, &typed),
        Command::Check(arguments) => check::main(&arguments, &typed),
        Command::List(arguments) => list::main(&arguments),
        Command::Snapshot(arguments) => snapshot::main(&arguments),
        Command::Trace(arguments) => trace::main(&arguments),
        Command::History(arguments) => history::main(&arguments),
        Command::CheckDisk(arguments) => check_disk::main(&arguments, &typed),
        Command::Release(arguments) => release::main(arguments, &typed),
        Command::Doctor(arguments) => doctor::main(&arguments),
        Command::Completions { shell } => completions(shell),
        Command::Manual(arguments) => manual::main(arguments),
        Command::Pause => loop {
            std::thread::park();
        },
        Command::ReleaseHelper => crate::release::helper::main()
            .map(|()| 0)
            .map_err(Into::into),
    };
    log::flush(Duration::from_secs(1));
    ExitCode::from(outcome.unwrap_or_else(|error| {
        note(format_args!("{error:#}"));
        2
    }))
}

fn completions(shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "busymount", &mut script);
    print(&script).map(|()| 0)
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot write the output: {error}")
        }
        _ => Ok(()),
    }
}

fn fitted(text: &str) -> String {
    terminal::stdout().show(text)
}

fn note(message: impl std::fmt::Display) {
    // There is nowhere else to say it.
    let _ = writeln!(io::stderr(), "busymount: {message}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent_and_those_of_run_have_variables() {
        let command = Command::command();
        command.clone().debug_assert();
        for flag in command.find_subcommand("run").unwrap().get_arguments() {
            let expected = format!(
                "BUSYMOUNT_{}",
                flag.get_long()
                    .unwrap()
                    .replace(['.', '-'], "_")
                    .to_uppercase()
            );
            assert_eq!(
                flag.get_env().and_then(|name| name.to_str()),
                Some(&*expected)
            );
        }
    }
}
