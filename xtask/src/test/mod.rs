//! `cargo xtask test`: the checks that need no guest, then the scenarios.

mod checks;
mod install;
mod job;
mod left_out;
mod packages;
mod suites;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    num::NonZero,
    process::{Command, ExitCode},
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValuesParser;

use self::{
    job::{Job, Tally},
    left_out::LeftOut,
    suites::{SUITES, Suite},
};
use crate::{
    architecture::Architecture,
    cargo::Programs,
    guest::kernel::Kernel,
    host::{Run, step, tool},
};

/// With --kernel, --suite or --scenario, only scenarios run: no lints and no unit tests.
#[derive(clap::Args)]
pub struct Options {
    /// Every suite on every kernel that can run it, with its heavy scenarios. It takes hours
    #[arg(long)]
    full: bool,
    /// Only on this kernel: one of Debian's by name, or your own as a .deb, an .rpm or a directory;
    /// may be repeated
    #[arg(long, value_parser = Kernel::parse)]
    kernel: Vec<Kernel>,
    /// Only this suite, with its heavy scenarios on every kernel; may be repeated
    #[arg(long, value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suite: Vec<String>,
    /// Only the scenarios with this in their name; may be repeated
    #[arg(long, value_name = "SUBSTRING")]
    scenario: Vec<String>,
    /// Show what the scenarios print as they run, and not only when they fail
    #[arg(long, short)]
    verbose: bool,
}

impl Options {
    fn is_narrowed(&self) -> bool {
        !(self.kernel.is_empty() && self.suite.is_empty() && self.scenario.is_empty())
    }

    fn kernels(&self, suite: &Suite) -> Vec<Kernel> {
        let named = self.suite.iter().any(|name| name == suite.name);
        if named && !self.kernel.is_empty() {
            // Naming both runs a suite on a kernel that it does not usually get.
            self.kernel.clone()
        } else if named || self.suite.is_empty() {
            let wanted = |kernel: &_| self.kernel.is_empty() || self.kernel.contains(kernel);
            // The user's own kernel gets each suite that is about the kernel.
            let brought = self.kernel.iter().filter(|kernel| {
                kernel.is_brought() && suite.kernels.contains(&Kernel::LINUX_5_10)
            });
            let listed = Kernel::DEBIAN.iter().copied().filter(|kernel| {
                suite.kernels.contains(kernel) || self.full && suite.obstacle(*kernel).is_none()
            });
            listed.filter(wanted).chain(brought.copied()).collect()
        } else {
            Vec::new()
        }
    }

    /// Whatever is asked for by name runs, however heavy.
    fn spares(&self, suite: &Suite, scenario: &str, kernel: Kernel) -> bool {
        !self.full
            && self.suite.is_empty()
            && self.scenario.is_empty()
            && kernel != suite.kernel_for_heavy()
            && suite.heavy.iter().any(|start| scenario.starts_with(start))
    }

    fn wants(&self, scenario: &str) -> bool {
        self.scenario.is_empty() || self.scenario.iter().any(|part| scenario.contains(part))
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    // A suite that was asked for by name is never left out.
    let left_out = if options.suite.is_empty() {
        LeftOut::unless_in_ci()
    } else {
        LeftOut::default()
    };
    if !options.is_narrowed() {
        // Each of the three spends much of its time on one core, or waiting for downloads.
        thread::scope(|scope| {
            let guests = scope.spawn(|| prepare_guests(options, &left_out));
            let programs = scope.spawn(|| build(options, &left_out));
            // The others take minutes more, so do not keep the cause until then.
            checks::run(&left_out).inspect_err(|error| step(format_args!("Failed: {error:#}")))?;
            joined(programs)?;
            joined(guests)
        })?;
    }
    let jobs = plan(options, &left_out)?;
    if jobs.is_empty() {
        left_out.print();
        bail!("no scenario matches");
    }
    let tally = run_side_by_side(jobs, options.verbose);
    step("Done");
    if options.full {
        name_what_cannot_run();
    }
    left_out.print();
    for failure in &tally.failed {
        println!("FAILED {failure}");
    }
    println!("{} passed, {} failed", tally.passed, tally.failed.len());
    Ok(u8::from(!tally.failed.is_empty()).into())
}

fn name_what_cannot_run() {
    for suite in SUITES {
        for &kernel in Kernel::DEBIAN {
            if let Some(obstacle) = suite.obstacle(kernel) {
                println!("{} cannot run on {kernel}: {obstacle}", suite.name);
            }
        }
    }
}

fn prepare_guests(options: &Options, left_out: &LeftOut) -> Result<()> {
    SUITES.iter().try_for_each(|suite| {
        let mut kernels = options.kernels(suite).into_iter();
        let prepared = kernels.try_for_each(|kernel| suite.machine.prepare(kernel));
        left_out.excuse(&suite.title(), prepared).map(drop)
    })
}

/// The programs and the chosen suites, for each architecture that has any.
fn build(options: &Options, left_out: &LeftOut) -> Result<BTreeMap<Architecture, Programs>> {
    let mut built = BTreeMap::new();
    for architecture in Architecture::ALL {
        let is_due = |suite: &&Suite| {
            let kernels = options.kernels(suite);
            kernels
                .iter()
                .any(|kernel| kernel.architecture == architecture)
        };
        let suites: Vec<_> = SUITES
            .iter()
            .filter(is_due)
            .map(|suite| suite.name)
            .collect();
        if !suites.is_empty() {
            let programs = Programs::build(architecture, &suites);
            let programs = left_out.excuse(&format!("every suite on {architecture}"), programs)?;
            built.extend(programs.map(|programs| (architecture, programs)));
        }
    }
    Ok(built)
}

/// Builds all that the chosen scenarios need, and returns their jobs, longest first.
fn plan(options: &Options, left_out: &LeftOut) -> Result<Vec<Job>> {
    let built = build(options, left_out)?;
    let mut jobs = Vec::new();
    for suite in SUITES {
        for (&architecture, programs) in &built {
            let mut kernels = options.kernels(suite);
            kernels.retain(|kernel| kernel.architecture == architecture);
            if kernels.is_empty() {
                continue;
            }
            let mut scenarios = scenarios(suite, architecture, programs)?;
            scenarios.retain(|scenario| options.wants(scenario));
            if scenarios.is_empty() {
                continue;
            }
            let overlay = Arc::new(tempfile::tempdir()?);
            programs.install(overlay.path(), Some(suite.name))?;
            let prepared = (kernels.iter())
                .try_for_each(|&kernel| suite.machine.prepare(kernel))
                .and_then(|()| (suite.prepare)(architecture, overlay.path()));
            if left_out.excuse(&suite.title(), prepared)?.is_none() {
                continue;
            }
            for kernel in kernels {
                let due = scenarios
                    .iter()
                    .filter(|scenario| !options.spares(suite, scenario, kernel));
                jobs.push(Job {
                    suite,
                    kernel,
                    scenarios: due.cloned().collect(),
                    overlay: overlay.clone(),
                });
            }
        }
    }
    jobs.sort_by_key(|job| Reverse(job.suite.seconds));
    Ok(jobs)
}

fn scenarios(
    suite: &Suite,
    architecture: Architecture,
    programs: &Programs,
) -> Result<Vec<String>> {
    let mut lister = if architecture.is_native() {
        Command::new("env")
    } else {
        tool(&format!("qemu-{}", architecture.machine()), "qemu-user")?
    };
    let listing = lister
        .arg(programs.suite(suite.name)?)
        .args(["--list", "--format=terse"])
        .read()?;
    ensure!(!listing.is_empty(), "{} has no scenarios", suite.name);
    for start in suite.heavy {
        let exists = listing.lines().any(|line| line.starts_with(start));
        ensure!(exists, "{} has no heavy scenario `{start}`", suite.name);
    }
    let names = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"));
    Ok(names.map(str::to_owned).collect())
}

fn run_side_by_side(jobs: Vec<Job>, verbose: bool) -> Tally {
    // An emulated guest fills one core. With less, one that runs kubelet nears its deadlines.
    let guests = thread::available_parallelism()
        .map_or(1, NonZero::get)
        .min(4);
    let scenarios: usize = jobs.iter().map(|job| job.scenarios.len()).sum();
    step(format_args!("Running {scenarios} scenarios"));
    let queue = Mutex::new(jobs.into_iter());
    let next = || queue.lock().ok()?.next();
    thread::scope(|scope| {
        let work = || {
            std::iter::from_fn(next)
                .map(|job| job.run(verbose))
                .collect::<Tally>()
        };
        let workers: Vec<_> = (0..guests).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(joined).collect()
    })
}

fn joined<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
