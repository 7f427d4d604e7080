//! busymount finds out who keeps a block device busy on a Linux node, and why.
//!
//! Each module uses only those after it:
//! [`cli`], [`agent`], [`release`], [`export`], [`inspector`], [`diagnosis`], [`history`],
//! [`census`], [`identity`], [`kernel`].

pub mod agent;
pub mod census;
pub mod cli;
pub mod deadline;
pub mod diagnosis;
pub mod export;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod history;
pub mod identity;
pub mod inspector;
pub mod kernel;
pub mod release;
pub mod text;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Property tests draw the same cases on every run, so that a failure is never luck.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(10116),
        failure_persistence: None,
        ..Default::default()
    }
}
