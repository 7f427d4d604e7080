//! The project's own commands. Each installs what it needs.

mod architecture;
mod bench;
mod cargo;
mod cross;
mod demo;
mod deploy;
mod dist;
mod guest;
mod host;
mod probes;
mod test;
mod toolchain;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Measure what busymount costs, beside its peers, in instruction-counted time
    Bench(bench::Options),
    /// Watch an unmount and a flush fail on a real kernel, and busymount explain and cure them
    Demo(demo::Options),
    /// Build a release: packages and images for amd64 and arm64, the kubectl plugin, the chart and an SBOM
    Dist(dist::Options),
    /// Run a shell script in a guest, with a fresh build of busymount on PATH
    Guest(guest::script::Options),
    /// Make the plain Kubernetes manifests, and the chart's copies of the rules and dashboards
    Manifests(deploy::Options),
    /// Compile the eBPF programs that busymount embeds
    Probes(probes::Options),
    /// Run the lints, the unit tests, and the scenarios on real kernels
    Test(test::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        Task::Demo(options) => demo::run(&options),
        Task::Dist(options) => dist::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Manifests(options) => deploy::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Guest(options) => guest::script::run(&options),
        Task::Probes(options) => probes::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Test(options) => test::run(&options),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
