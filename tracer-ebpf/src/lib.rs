//! What the eBPF programs and the agent must agree on.

#![no_std]

pub mod dm;
pub mod hook;
pub mod magic;
pub mod reader;
pub mod record;
pub mod settings;
