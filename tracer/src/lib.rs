//! busymount finds out who keeps a block device busy on a Linux node, and why.
//!
//! This crate looks at the node and acts on it. `tracer_model` draws the conclusions.
//!
//! Each module uses only those after it: `cli`, `sinks` with `agent`, `store`, `trace`, `release`, `events`,
//! `removals`, `collect`, `kernel`.

mod agent;
mod cli;
mod collect;
mod connections;
mod deadline;
mod events;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod heap;
mod json;
mod kernel;
mod octal;
mod release;
mod removals;
mod sinks;
mod store;
mod trace;
mod trust;

pub use cli::main;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Property tests draw the same cases on every run, so that a failure is never luck.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(10116),
        failure_persistence: None,
        ..Default::default()
    }
}
