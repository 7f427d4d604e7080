//! Where the agent's findings go: metrics, the HTTP port, the textfile and the log.

pub mod log;
mod metrics;
pub mod records;
pub mod textfile;
pub mod web;
