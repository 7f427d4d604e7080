//! The probes say when something happened and who did it. They keep no picture of the node.
//!
//! `tracer/src/kernel/hooks.rs` says where each program is attached.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(
    internal_features,
    reason = "`core` has no other atomic addition for this target"
)]
#![expect(
    clippy::cast_possible_truncation,
    reason = "kernel ids and results travel in the low half of a register"
)]
#![expect(
    clippy::needless_pass_by_value,
    reason = "aya's macros hand each program its context by value"
)]
#![expect(
    clippy::inline_always,
    reason = "across a call, verifiers lose a reservation, an argument's type, and which ring is meant"
)]

mod calls;
mod cgroups;
mod commands;
mod devices;
mod dm;
mod memory;
mod mounts;
mod namespaces;
mod output;
mod pids;
mod places;
#[path = "../../runtime.rs"]
mod runtime;
mod unmounting;
mod unmounts;
